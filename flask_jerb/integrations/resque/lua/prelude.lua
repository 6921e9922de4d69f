-- Comes before every script. KEYS[1] is Resque's prefix, with its colon.
local prefix = KEYS[1]
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A ledger has three keys. `jobs` maps an id to "queue\npayload", `due` says from when
-- any worker may adopt it, and `unstored` has those that may not be in Jerb's store yet.
local function ledger(name)
  local stem = prefix .. 'jerb:' .. name
  return stem .. ':jobs', stem .. ':due', stem .. ':unstored'
end

local function is_paused()
  return string.lower(redis.call('GET', prefix .. 'pause-all-workers') or '') == 'true'
end

-- Jesque makes a queue with delayed jobs a sorted set, scored in milliseconds.
local function is_sorted(key)
  return redis.call('TYPE', key).ok == 'zset'
end

-- The job at this place in line, if there is one and it is due.
local function job_at(key, place)
  local kind = redis.call('TYPE', key).ok
  if kind == 'zset' then
    return redis.call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', place, 1)[1]
  end
  return kind == 'list' and redis.call('LINDEX', key, place)
end

-- A full server refuses only a script's first write, and it has to be able to drain.
local function write_even_if_full()
  redis.call('DEL', prefix .. 'jerb:nothing')
end
