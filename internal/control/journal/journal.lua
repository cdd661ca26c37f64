-- One exchange with a journal: it stores some entries, and returns those that changed
-- after the caller's cursor. Package journal describes the members of the sorted set.

local journal, version = KEYS[1], KEYS[2]
local epoch, cursor = tonumber(ARGV[1]), tonumber(ARGV[2])
local capacity, keep, evict, pageSize = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5] == '1', tonumber(ARGV[6])
local FIRST_WRITE, FOREVER = 7, 2 ^ 52
local call, pack, unpackAt, max, min = redis.call, struct.pack, struct.unpack, math.max, math.min

local time = call('TIME')
local now = time[1] * 1000000 + time[2]

local function range(from, before, count)
  return call('ZRANGE', journal, '[' .. from, '(' .. before, 'BYLEX', 'LIMIT', 0, count)
end

-- find returns the member that starts with a prefix, or nil.
local function find(prefix)
  local member = call('ZRANGE', journal, '[' .. prefix, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  if member and member:sub(1, #prefix) == prefix then
    return member
  end
end

local header, began, head, size, latest = find('h'), 0, 0, 0, 0
if header then
  began, head, size, latest = unpackAt('>I8I8I4I8', header, 2)
end

-- A caller that has seen more than there is proves a loss of data. A new epoch tells all others.
local changed = false
if header and epoch == began and cursor > head then
  began, changed = max(began + 1, now), true
end
if epoch ~= began then
  cursor = 0
end

local function remove(index)
  local id, seq, _, ends = unpackAt('>c16I8I8I8', index, 2)
  call('ZREM', journal, index, find('c' .. pack('>I8', seq)), 'x' .. pack('>I8', ends) .. id)
  size, changed = size - 1, true
end

local function removeFirstToEnd(count, before)
  for _, member in ipairs(range('x', before, count)) do
    remove(find('i' .. member:sub(10)))
  end
end

-- store reports whether there was room for the entry.
local function store(entry)
  local id, at, ends, body = unpackAt('>c16I8I8', entry)
  local index, oldAt = find('i' .. id), 0
  if index then
    oldAt = unpackAt('>I8', index, 26)
  end
  if at == 0 then
    at, ends = max(now, oldAt + 1), min(now + ends, FOREVER)
  elseif at <= oldAt then
    return true
  end
  if index then
    remove(index)
  elseif size >= capacity and evict then
    removeFirstToEnd(1, 'y')
  elseif size >= capacity then
    return false
  end
  head = max(head + 1, now)
  call('ZADD', journal,
    0, pack('>c1I8c16I8I8', 'c', head, id, at, ends) .. entry:sub(body),
    0, pack('>c1c16I8I8I8', 'i', id, head, at, ends),
    0, pack('>c1I8c16', 'x', ends, id))
  size, latest, changed = size + 1, max(latest, ends), true
  return true
end

local refused = 0
if #ARGV >= FIRST_WRITE then
  removeFirstToEnd(#ARGV + 16, 'x' .. pack('>I8', now - keep))
  for i = FIRST_WRITE, #ARGV do
    refused = refused + (store(ARGV[i]) and 0 or 1)
  end
end

if changed then
  if header then
    call('ZREM', journal, header)
  else
    began = now
  end
  call('ZADD', journal, 0, pack('>c1I8I8I4I8', 'h', began, head, size, latest))
  call('SET', version, pack('>I8I8', began, head))
  local expires = math.ceil((max(latest, now) + keep) / 1000000) + 1
  call('EXPIREAT', journal, expires)
  call('EXPIREAT', version, expires)
end

local reply = {}
if pageSize > 0 then
  reply = range('c' .. pack('>I8', cursor + 1), 'd', pageSize)
end
reply[#reply + 1] = pack('>I8I8I8I8', now, began, head, refused)
return reply
