// node node_resque.js PORT NAMESPACE COMMAND JSON: does one thing with node-resque, prints JSON.
const { Queue, Scheduler, Worker } = require("node-resque");

const [port, namespace, command, given] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(port), namespace };

const commands = {
  async enqueue(queue, jobs) {
    for (const job of jobs) await queue.enqueue(...job);
    return jobs.length;
  },

  async inspect(queue) {
    const workers = await queue.workers();
    const working = [];
    for (const [name, queues] of Object.entries(workers)) {
      working.push(JSON.parse(await queue.workingOn(name, queues)));
    }
    return { workers, working, stats: await queue.stats(), failed: await queue.failed(0, -1) };
  },

  async retry(queue) {
    const failed = await queue.failed(0, -1);
    for (const job of failed) await queue.retryAndRemoveFailed(job);
    return failed;
  },

  // Runs a worker and a scheduler until so many jobs of the class Echo have run.
  async work(queue, count) {
    const ran = [];
    const scheduler = new Scheduler({ connection, timeout: 50 });
    await scheduler.connect();
    await scheduler.start();
    await new Promise((done) => {
      const perform = async (...args) => {
        if (ran.push({ args, at: Date.now() / 1000 }) === count) done();
      };
      const worker = new Worker({ connection, queues: "*", timeout: 50 }, { Echo: { perform } });
      worker.connect().then(() => worker.start());
    });
    await scheduler.end();
    return ran;
  },
};

(async () => {
  const queue = new Queue({ connection });
  await queue.connect();
  const answer = await commands[command](queue, JSON.parse(given));
  process.stdout.write(JSON.stringify(answer), () => process.exit(0));
})();
