-- The argument is [statuses, batch]. Returns [[status, queue, name, total, oldest], ...].

local statuses, batch = unpack(decode(ARGV[1]), 1, 2)
local scope, counts = scope_of(batch), {}
for _, status in ipairs(statuses) do
  for _, lane in ipairs(call('SMEMBERS', lanes_key(status, scope))) do
    local key = lane_key(status, scope, lane)
    local first = call('ZRANGE', key, '0', '0')[1]
    if first then
      local queue, name = queue_and_name(lane)
      counts[#counts + 1] = {status, queue, name, call('ZCARD', key), time_of(first)}
    end
  end
end
return encode(counts)
