-- The commonest call: one ready record that uses no other feature. It writes what parts.lua
-- would, in half the time, since it has nothing to gather.

local traits, id, at, due, started, payload = unpack(decode(ARGV[1]))
at, due = pack_time(at), pack_time(due)
if call('HSETNX', HEADS, id, '\148' .. at .. due .. pack_time(started) .. encode(traits)) == 1 then
  local queue, scope = traits[QUEUE], scope_of()
  local lane = queue .. '\0' .. traits[NAME]
  if payload ~= '' then call('HSET', PREFIX .. 'payload', id, payload) end
  call('ZADD', PREFIX .. 'ready:' .. queue, 0 - traits[PRIORITY], member_of(due, id))
  call('ZADD', lane_key('ready', scope, lane), '0', member_of(at, id))
  call('SADD', lanes_key('ready', scope), lane)
  announce()
end
