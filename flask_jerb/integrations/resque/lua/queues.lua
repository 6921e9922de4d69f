return redis.call('SMEMBERS', prefix .. 'queues')
