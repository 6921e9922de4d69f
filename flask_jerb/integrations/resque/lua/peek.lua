-- ARGV: queue, most jobs, bytes after which to stop. Returns the first jobs, and takes none.
local key, room, found = prefix .. 'queue:' .. ARGV[1], tonumber(ARGV[3]), {}
while #found < tonumber(ARGV[2]) and room > 0 do
  local payload = job_at(key, #found)
  if not payload then break end
  found[#found + 1], room = payload, room - #payload
end
return found
