-- The argument is the only part of an insert.

return insert_part(ARGV[1])
