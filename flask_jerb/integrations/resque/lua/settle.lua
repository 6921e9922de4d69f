-- ARGV: ledger, worker, then for each job that is over, its id and its failure or ''.
-- Each is counted and listed once, however many workers report it.
local jobs, due, unstored = ledger(ARGV[1])
local registered = redis.call('ZSCORE', prefix .. 'jerb:workers', ARGV[2])
write_even_if_full()

local function count(name)
  -- A counter that someone has damaged must not keep a job from being settled.
  redis.pcall('INCR', prefix .. 'stat:' .. name)
  if registered then redis.pcall('INCR', prefix .. 'stat:' .. name .. ':' .. ARGV[2]) end
end

for i = 3, #ARGV, 2 do
  if redis.call('HEXISTS', jobs, ARGV[i]) == 1 then
    if ARGV[i + 1] ~= '' then
      redis.call('RPUSH', prefix .. 'failed', ARGV[i + 1])
      count('failed')
    end
    count('processed')
    redis.call('HDEL', jobs, ARGV[i])
    redis.call('ZREM', due, ARGV[i])
    redis.call('SREM', unstored, ARGV[i])
  end
end
