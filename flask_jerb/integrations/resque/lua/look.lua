-- ARGV: ledger, queues. Returns how many jobs can be adopted, how many are unstored,
-- and the queues that have a job to take.
local _, due, unstored = ledger(ARGV[1])
local queues = {}
if not is_paused() then
  for i = 2, #ARGV do
    local key = prefix .. 'queue:' .. ARGV[i]
    local kind = redis.call('TYPE', key).ok
    if kind == 'list' or (kind == 'zset' and redis.call('ZCOUNT', key, '-inf', now) > 0) then
      queues[#queues + 1] = ARGV[i]
    end
  end
end
return { redis.call('ZCOUNT', due, '-inf', now), redis.call('SCARD', unstored), queues }
