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

-- A Redis that is out of memory or read-only must fail every call, and before
-- anything is written. It refuses a script only at a write, and for memory only at
-- the first, if that is one like SET. So unless a record has been stored, here is a
-- SET whose condition cannot hold. A "#!lua" line would do the same, but Redis 6.2
-- does not know it.
if KEYS[1] and not stored then
  call('SET', KEYS[1], '', call('TYPE', KEYS[1]).ok == 'none' and 'XX' or 'NX')
end

if #KEYS > syncs then
  loadRoster()(p, n, node, seq)
end
return cmsgpack.pack(reply)
