-- One batch: the twin of Ledger.Apply in allocation.

if struct.size('l') < 8 then
  return redis.error_reply('ERR Weir needs a 64-bit Redis')
end

local calendarsFrom, calendarsTo, node, seq, syncs = unpack(request, 2, 6)
if now < calendarsFrom or now >= calendarsTo then
  return cmsgpack.pack({now, false})
end

local p, n = 7, 2
if syncs > 0 then
  local keys, syncAny = KEYS, nil
  local records = call('MGET', unpack(keys, 1, syncs))
  for i = 1, syncs do
    local nextP, nextN
    if request[p] == 0 then
      nextP, nextN = syncPlain(keys[i], records[i], p, n)
    end
    if not nextP then
      syncAny = syncAny or loadLedger()
      nextP, nextN = syncAny(keys[i], records[i], p, n, node, seq)
    end
    p, n = nextP, nextN
  end
end
if #KEYS > syncs then
  loadRoster()(p, n, node, seq)
end
return cmsgpack.pack(reply)
