-- Journals: the twin of allocation's journal.go. doc.go describes the members of the
-- sorted set.

local FOREVER = 2 ^ 52

-- The journal in hand.
local key, began, head, size, latest, changed

local function range(from, before, count)
  return call('ZRANGE', key, '[' .. from, '(' .. before, 'BYLEX', 'LIMIT', 0, count)
end

-- find returns the member that starts with a prefix, or nil.
local function find(prefix)
  local member = call('ZRANGE', key, '[' .. prefix, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
  if member and member:sub(1, #prefix) == prefix then
    return member
  end
end

local function remove(index)
  local id, seq, _, ends = unpackRecord('>c16I8I8I8', index, 2)
  call('ZREM', key, index, find('c' .. pack('>I8', seq)), 'x' .. pack('>I8', ends) .. id)
  size, changed = size - 1, true
end

local function removeFirstToEnd(count, before)
  for _, member in ipairs(range('x', before, count)) do
    remove(find('i' .. member:sub(10)))
  end
end

-- storeEntry reports whether there was room for the entry.
local function storeEntry(id, at, ends, body, capacity, evict)
  local index = find('i' .. id)
  local oldAt = index and unpackRecord('>I8', index, 26) or 0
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
  call('ZADD', key,
    0, pack('>c1I8c16I8I8', 'c', head, id, at, ends) .. body,
    0, pack('>c1c16I8I8I8', 'i', id, head, at, ends),
    0, pack('>c1I8c16', 'x', ends, id))
  size, latest, changed = size + 1, max(latest, ends), true
  return true
end

-- readHeader takes a value of another type for no journal.
local function readHeader()
  began, head, size, latest, changed = 0, 0, 0, 0, false
  local kind = call('TYPE', key).ok
  local header = kind == 'zset' and find('h')
  if header then
    began, head, size, latest = unpackRecord('>I8I8I4I8', header, 2)
  elseif kind ~= 'none' then
    call('DEL', key)
  end
  return header
end

local function writeHeader(old, versionKey, keep)
  began = old and began or now
  if call('ZADD', key, 0, pack('>c1I8I8I4I8', 'h', began, head, size, latest)) > 0 and old then
    call('ZREM', key, old)
  end
  local expires = ceil((max(latest, now) + keep) / SECOND) + 1
  call('SET', versionKey, pack('>I8I8', began, head), 'EXAT', expires)
  call('EXPIREAT', key, expires)
end

-- This answers the sync at request[p] after reply[n], and returns the new n.
return function(setKey, versionKey, p, n)
  local epoch, cursor, writes, limit, capacity, keep, evict = unpack(request, p, p + 6)
  key = setKey
  local header = readHeader()
  -- A reader that has seen more than there is proves a loss of data. A new epoch tells all others.
  if header and epoch == began and cursor > head then
    began, changed = max(began + 1, now), true
  end

  local refused = 0
  if writes > 0 then
    removeFirstToEnd(writes + 16, 'x' .. pack('>I8', now - keep))
    for q = p + 7, p + 6 + 4 * writes, 4 do
      if not storeEntry(request[q], request[q + 1], request[q + 2], request[q + 3], capacity, evict) then
        refused = refused + 1
      end
    end
  end
  if changed then
    writeHeader(header, versionKey, keep)
  end

  local members = limit > 0 and range('c' .. pack('>I8', epoch == began and cursor + 1 or 0), 'd', limit) or {}
  reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4], reply[n + 5] = true, began, head, refused, #members
  for i = 1, #members do
    reply[n + 5 + i] = members[i]
  end
  return n + 5 + #members
end
