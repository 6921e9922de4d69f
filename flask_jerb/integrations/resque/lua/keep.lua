-- ARGV: ledger, then for each job that is in Jerb's store, its id and the milliseconds
-- after which it may be adopted.
local _, due, unstored = ledger(ARGV[1])
for i = 2, #ARGV, 2 do
  redis.call('SREM', unstored, ARGV[i])
  redis.call('ZADD', due, 'XX', now + ARGV[i + 1], ARGV[i])
end
