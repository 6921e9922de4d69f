-- The argument is [groups, names or nil]. Returns [[group, name, value], ...].

local groups, names = unpack(decode(ARGV[1]), 1, 2)
local cells = {}
for _, group in ipairs(groups) do
  local key = PREFIX .. 'cells:' .. group
  local fields = names or call('HKEYS', key)
  for i, value in ipairs(fetch(key, fields)) do
    if value then cells[#cells + 1] = {group, fields[i], value} end
  end
end
return encode(cells)
