-- Streams: the twin of allocation's stream.go. The latest bytes follow the header in one
-- string, which every call that polls has read already. Once they fill a chunk, they move
-- to the sorted set.

local STREAM, STREAM_SIZE, CHUNK = '>I8I8', 16, 2048 -- epoch, head

local function seal(key, head, chunk, capacity, expires)
  local old = call('ZRANGE', key, '-', '(' .. pack('>I8', max(head - capacity, 0)), 'BYLEX', 'LIMIT', 0, 4)
  if old[1] then
    call('ZREM', key, unpack(old))
  end
  call('ZADD', key, 0, pack('>I8', head) .. chunk)
  call('EXPIREAT', key, ceil(expires / SECOND))
end

-- sealedAfter returns the chunks that end after an offset, joined.
local function sealedAfter(key, offset)
  local chunks = call('ZRANGE', key, '[' .. pack('>I8', offset + 1), '+', 'BYLEX')
  for i = 1, #chunks do
    chunks[i] = chunks[i]:sub(9)
  end
  return table.concat(chunks)
end

-- This answers the sync at request[p] after reply[n], and returns the new n.
return function(setKey, tailKey, tail, p, n)
  local epoch, cursor, writes, _, capacity, keep = unpack(request, p, p + 5)
  local began, head, latest = 0, 0, ''
  if tail and #tail >= STREAM_SIZE then
    began, head = unpackRecord(STREAM, tail)
    latest = tail:sub(STREAM_SIZE + 1)
  end

  if writes > 0 then
    if began == 0 then
      began = now
      call('DEL', setKey)
    end
    for q = p + 10, p + 6 + 4 * writes, 4 do
      latest, head = latest .. request[q], head + #request[q]
    end
    local full = #latest >= CHUNK
    store(tailKey, pack(STREAM, began, head) .. (full and '' or latest), now + keep)
    if full then
      seal(setKey, head, latest, capacity, now + keep)
    end
  end

  local unread = min(epoch == began and cursor <= head and head - cursor or head, capacity)
  if unread > #latest then
    local sealed = sealedAfter(setKey, head - unread)
    latest = writes > 0 and #latest >= CHUNK and sealed or sealed .. latest
  end
  reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4] = true, began, head, unread > 0 and latest:sub(-unread) or ''
  return n + 4
end
