-- One sync of one record: the twin of transaction.apply in allocation.

local function replyState(a, n)
  reply[n + 1], reply[n + 2], reply[n + 3] = a.used, a.aux, a.at
  local log = a.log
  if not log then
    if carries(a) and a.count > a.tier.count and a.used > 2 * a.tier.capacity then -- see Tier.Inherit
      reply[n + 1] = (2 + quotient(a.used - 2 * a.tier.capacity, a.count)) * a.tier.capacity
    end
    return n + 3
  end
  reply[n + 4] = #log / 2
  for i = 1, #log do
    reply[n + 4 + i] = log[i]
  end
  return n + 4 + #log
end

local tally

-- This answers the sync at request[p] after reply[n], and returns the new p and n.
return function(key, record, p, n, sender, seq, repeated)
  node = sender
  sync, p = readSync(p)
  local tallies
  accounts, holders, written, revision, lowered, repaired, tallies = readRecord(record)
  if not accounts then
    accounts, holders, written, revision, lowered, repaired = {}, {}, 0, 0, 0, 0
  end
  changed = false

  local last = holderOf(node)
  if last and last.seq >= seq then
    reply[n + 1] = STALE
    return p, n + 1
  end
  local tallied = tallies or sync.label
  if tallied then
    tally = tally or loadTallies()
    tally.open(tallies)
  end
  local trusted = sync.seen and sync.revision >= lowered
  local alone = trusted and not sync.passive and not sync.moved and untouchedSinceSeen()
  rewind()
  catchUp()
  recallResets()

  local own = enrol(seq)
  if own then
    chargeReport(own)
  end
  chargeEstimates(repeated)
  if trusted then
    trustView(alone)
  end
  if sync.reset then
    reset(now, sync.reset)
    lowered = nextRevision()
  end
  n = grant(own, n)

  if changed and not sync.look then
    revision = nextRevision()
    if tallied then
      tally.update()
    end
    writeRecord(key, expiry(), accounts, holders, revision, lowered, repaired)
    if tallied then
      tally.publish()
    end
  end
  reply[n + 1], reply[n + 2], reply[n + 3] = revision, lowered, repaired
  n = n + 3
  for i = 1, #sync.tiers do
    n = replyState(sync.tiers[i].account, n)
  end
  return p, n
end
