-- One batch: the twin of Ledger.Apply in allocation.

if struct.size('l') < 8 then
  return redis.error_reply('ERR Weir needs a 64-bit Redis')
end

local calendarsFrom, calendarsTo, node, seq, receipt, settled, syncs, slots, journals, meters = unpack(request, 2, 11)
if now < calendarsFrom or now >= calendarsTo then
  return cmsgpack.pack({now, false})
end

-- KEYS has the records, the slots, the journals' versions, any receipts, the journals, the
-- meters' indexes and queues, and any roster.
local keys, strings = KEYS, syncs + slots + journals + min(receipt, 1)
local values = strings > 0 and call('MGET', unpack(keys, 1, strings))
local p, n = 12, 2
local repeated = receipt > 0 and not takeReceipt(keys[strings], values[strings], receipt, settled)

local syncAny, syncCounted
for i = 1, syncs do
  local nextP, nextN
  if request[p] == 0 then
    nextP, nextN = syncPlain(keys[i], values[i], p, n)
  elseif request[p] < 0 and not repeated then
    syncCounted = syncCounted or loadCounted()
    nextP, nextN = syncCounted(keys[i], values[i], p, n)
  end
  if not nextP then
    syncAny = syncAny or loadLedger()
    nextP, nextN = syncAny(keys[i], values[i], p, n, node, seq, repeated)
  end
  p, n = nextP, nextN
end

-- A Redis that is out of memory or read-only must fail every call, and before
-- anything is written. It refuses a script only at a write, and for memory only at
-- the first, if that is one like SET. So unless a record has been stored, here is a
-- SET whose condition cannot hold. A "#!lua" line would do the same, but Redis 6.2
-- does not know it.
if keys[1] and not stored then
  call('SET', keys[1], '', call('TYPE', keys[1]).ok == 'none' and 'XX' or 'NX')
end

local syncSlots = slots > 0 and loadSlots()
for i = syncs + 1, syncs + slots do
  syncSlots(keys[i], values[i], p, n, node, seq)
  p, n = p + 4, n + 4
end

local syncJournal
for i = syncs + slots + 1, syncs + slots + journals do
  local epoch, writes, setKey = request[p], request[p + 2], keys[i + strings - syncs - slots]
  if writes == 0 and (values[i] and values[i]:sub(1, 16)) == (epoch > 0 and pack('>I8I8', epoch, request[p + 1])) then
    n = n + 1
    reply[n] = false -- the reader is up to date
  elseif request[p + 3] < 0 then
    n = loadStream()(setKey, keys[i], values[i], p, n)
  else
    syncJournal = syncJournal or loadJournal()
    n = syncJournal(setKey, keys[i], p, n)
  end
  p = p + 7 + 4 * writes
end

if #keys > strings + journals + meters then
  loadRoster()(p, n, node, seq)
end
return cmsgpack.pack(reply)
