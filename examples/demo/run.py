"""Serve the dashboard over a live workload, on SQLite in a temporary folder. Ctrl-C stops it."""

import itertools
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from werkzeug.serving import make_server


def main(folder: Path) -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    os.environ["FLASK_JERB_URL"] = f"sqlite:///{folder / 'jobs.sqlite'}"
    os.environ["FLASK_JERB_SHUTDOWN_TIMEOUT"] = "1"
    import shop  # It reads those settings.

    shop.app.debug = True
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    server = make_server("127.0.0.1", 0, shop.app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    log = folder / "worker.log"
    command = [sys.executable, "-m", "flask", "--app", shop.__file__, "jerb", "worker"]
    with log.open("w") as output:
        worker = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        print(f"The dashboard is at http://127.0.0.1:{server.server_port}/jerb/", flush=True)
        print(f"The worker logs to {log}. Press Ctrl-C to stop.", flush=True)
        for second in itertools.count():
            shop.trade(second)
            if stop.wait(1):
                break
            if worker.poll() is not None:
                sys.exit(f"The worker ended:\n{log.read_text()[-2000:]}")
    finally:
        worker.terminate()
        worker.wait()
        server.shutdown()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="jerb-demo-") as name:
        main(Path(name))
