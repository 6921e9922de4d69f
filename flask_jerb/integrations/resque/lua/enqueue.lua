-- ARGV: queue, payload, delay in milliseconds, the payload as a scheduler wants it.
local key, payload, delay = prefix .. 'queue:' .. ARGV[1], ARGV[2], tonumber(ARGV[3])
if is_sorted(key) then
  -- A set would swallow an equal job. Trailing spaces tell them apart, and JSON ignores them.
  while redis.call('ZADD', key, 'NX', now + delay, payload) == 0 do payload = payload .. ' ' end
elseif delay == 0 then
  redis.call('RPUSH', key, payload)
else
  local second = string.format('%d', math.ceil((now + delay) / 1000))
  redis.call('RPUSH', prefix .. 'delayed:' .. second, ARGV[4])
  redis.call('SADD', prefix .. 'timestamps:' .. ARGV[4], 'delayed:' .. second)
  redis.call('ZADD', prefix .. 'delayed_queue_schedule', second, second)
end
redis.call('SADD', prefix .. 'queues', ARGV[1])
