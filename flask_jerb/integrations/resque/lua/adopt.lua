-- ARGV: ledger, lease, most jobs, bytes after which to stop. Leases jobs that nobody follows.
local jobs, due, unstored = ledger(ARGV[1])
local room, found = tonumber(ARGV[4]), {}
write_even_if_full()
for _, id in ipairs(redis.call('ZRANGEBYSCORE', due, '-inf', now, 'LIMIT', 0, ARGV[3])) do
  local entry = redis.call('HGET', jobs, id)
  if entry then
    redis.call('ZADD', due, now + ARGV[2], id)
    found[#found + 1], room = { id, entry, redis.call('SISMEMBER', unstored, id) }, room - #entry
    if room <= 0 then break end
  else
    redis.call('ZREM', due, id)
    redis.call('SREM', unstored, id)
  end
end
return found
