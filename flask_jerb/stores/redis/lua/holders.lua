-- The argument is a list of keys. Returns an id or false for each.

return encode(fetch(HOLDERS, decode(ARGV[1])))
