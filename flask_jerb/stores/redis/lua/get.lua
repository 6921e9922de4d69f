-- The argument is [ids, bodies].

local ids, bodies = unpack(decode(ARGV[1]))
return pack_records(ids, fetch(HEADS, ids), bodies)
