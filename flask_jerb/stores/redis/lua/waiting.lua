-- The argument is [[waits_on, limit], ...].

local ids = {}
for _, want in ipairs(decode(ARGV[1])) do
  local last = string.format('%d', want[2] - 1)
  for _, id in ipairs(ids_of(call('ZRANGE', PREFIX .. 'waits:' .. want[1], '0', last))) do
    ids[#ids + 1] = id
  end
end
return pack_records(ids, fetch(HEADS, ids), false)
