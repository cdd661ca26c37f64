-- Correcting a record from a node's view: the twin of allocation's view.go.

local function untouchedSinceSeen()
  for i = 1, #holders do
    local h = holders[i]
    if h.held > 0 and (h.node ~= node or expired(h)) then
      return false
    end
  end
  return revision == sync.revision or revision == 0
end

local function memoryStart(a)
  if a.kind == FIXED_WINDOW then
    return a.aux
  elseif a.kind == SLIDING_WINDOW then
    return a.at - 2 * a.period
  end
  return now - a.period
end

local function raise(a, used, aux, at)
  local ahead = sync.revision > revision
  if ahead and sync.revision >= memoryStart(a) then
    repaired, changed = now, true
    for i = 1, #holders do
      holders[i].held, holders[i].forfeited = 0, 0
    end
  end
  if a.kind == SLIDING_LOG then
    if (ahead or sync.revision < repaired or sync.moved) and used > a.used then
      charge(a.id, used - a.used, at)
    end
  elseif at == a.at then
    if used > a.used then
      a.used, changed = used, true
    end
    if a.kind == SLIDING_WINDOW and aux > a.aux then
      a.aux, changed = aux, true
    end
  end
end

local function trustView(alone)
  for i = 1, request[sync.seen] do
    local a, p = sync.tiers[i].account, sync.seen + 3 * (i - 1)
    local used, aux, at = request[p + 1], request[p + 2], request[p + 3]
    if not a.bucket then
      raise(a, used, aux, at)
    elseif sync.moved and used > a.used then
      a.used, a.aux, changed = used, 0, true
    elseif alone and (used < a.used or (used == a.used and aux > a.aux)) then
      a.used, a.aux, changed = used, aux, true
    end
  end
end
