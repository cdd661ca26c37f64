-- Streams: the twin of allocation's stream.go. The latest bytes follow the header in one
-- string, the tail, which every call that polls has read already. Once they fill a chunk,
-- they move to the sorted set. Lua hashes each string that it makes, so a reader gets whole
-- chunks, and cuts them itself.

local STREAM, STREAM_SIZE, CHUNK = '>I8I8', 16, 1024 -- epoch, head

local function seal(key, head, chunk, capacity, expires)
  call('ZADD', key, '0', pack('>I8', head) .. chunk)
  local old = call('ZRANGE', key, '-', '(' .. pack('>I8', max(head - capacity, 0)), 'BYLEX', 'LIMIT', '0', '8')
  if old[1] then
    call('ZREM', key, unpack(old))
  end
  call('EXPIREAT', key, ceil(expires / SECOND))
end

-- This answers the sync at request[p] after reply[n], and returns the new n.
return function(setKey, tailKey, tail, p, n)
  local epoch, cursor, writes, _, capacity, keep = unpack(request, p, p + 5)
  if not tail or #tail < STREAM_SIZE then
    tail = pack(STREAM, 0, 0)
  end
  local began, head = unpackRecord(STREAM, tail)

  if writes > 0 then
    if began == 0 then
      began = now
      call('DEL', setKey)
    end
    local latest = {tail:sub(STREAM_SIZE + 1)}
    for i = 1, writes do
      latest[i + 1] = request[p + 6 + 4 * i]
      head = head + #latest[i + 1]
    end
    latest = table.concat(latest)
    tail = pack(STREAM, began, head) .. (#latest < CHUNK and latest or '')
    store(tailKey, tail, now + keep)
    if #latest >= CHUNK then
      seal(setKey, head, latest, capacity, now + keep)
    end
  end

  local unread = min(epoch == began and cursor <= head and head - cursor or head, capacity)
  local chunks = unread > #tail - STREAM_SIZE and call('ZRANGE', setKey, '[' .. pack('>I8', head - unread + 1), '+', 'BYLEX') or {}
  reply[n + 1], reply[n + 2], reply[n + 3], reply[n + 4], reply[n + 5] = true, began, head, unread, #chunks
  for i = 1, #chunks do
    reply[n + 5 + i] = chunks[i]
  end
  reply[n + 6 + #chunks] = tail
  return n + 6 + #chunks
end
