-- Holders and their reports: the twin of allocation's escrow.go.

local UNDO_GUARD = 5 * SECOND

local function holderOf(id)
  for i = 1, #holders do
    if holders[i].node == id then
      return holders[i]
    end
  end
end

local function addHolder(id)
  holders[#holders + 1] = {node = id, seq = 0, number = 0, spent = 0, held = 0, finish = 0, demand = 0, paced = false, forfeited = 0}
  return holders[#holders]
end

local function lostSinceSeen()
  return sync.revision > revision or (sync.revision > 0 and sync.revision < repaired)
end

local function takeLateAccount(own)
  local lease = sync.lease
  local spent = lease.spent - own.spent
  local unspent = own.forfeited - spent - lease.keep
  if unspent > 0 and spent >= 0 and spent <= lease.unanswered and not lostSinceSeen() then
    undo(unspent, own.finish - 1, LASTING_PERIOD)
    for _, a in ipairs(accounts) do
      a.forfeited, a.late = a.forfeited - unspent, 0
    end
  end
  own.forfeited = 0
end

local function enrol(seq)
  if not sync.lease and not sync.charges then
    return nil
  end
  local own = holderOf(node) or addHolder(node)
  if sync.lease and own.forfeited > 0 then
    takeLateAccount(own)
  end
  if own.held == 0 and own.forfeited == 0 then
    own.finish = now
  end
  own.seq, changed = seq, true
  return own
end

local function chargeReport(own)
  local lease = sync.lease
  if lease then
    local spent = min(max(lease.spent - own.spent, 0), own.held)
    if lostSinceSeen() then
      spent = min(max(lease.spent - own.spent, 0), lease.unanswered)
    end
    if spent > 0 then
      charge(0, spent, own.finish - 1)
    end
    local served = min(lease.spent - own.spent, lease.unanswered) - spent
    for i = 1, served > 0 and #accounts or 0 do
      accounts[i].forfeited = accounts[i].forfeited - served
    end
    own.spent, own.held = lease.spent, min(max(own.held - spent, 0), lease.keep)
  end
  if sync.charges then
    local applied = own.number
    for p = sync.charges + 1, sync.charges + 5 * request[sync.charges], 5 do
      if request[p] > applied then
        if request[p + 4] then
          undo(-request[p + 2], request[p + 3], 0)
          own.finish = own.held == 0 and own.forfeited == 0 and now + UNDO_GUARD or own.finish
        else
          charge(request[p + 1], request[p + 2], request[p + 3])
        end
        own.number = request[p]
      end
    end
  end
end
