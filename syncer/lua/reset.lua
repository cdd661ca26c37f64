-- Resets: the twin of allocation's reset.go.

local FIRST_RESET_NODE = -2

local function reset(at, period)
  local longest = 0
  for _, a in ipairs(accounts) do
    if period == 0 or period == a.period then
      a.used, a.log, a.resetAt, longest = 0, a.log and {}, at, max(longest, a.period)
      a.forfeited = -SATURATION
      if a.kind ~= FIXED_WINDOW then
        a.aux = 0
      end
    end
  end
  local h = holderOf(FIRST_RESET_NODE - period) or addHolder(FIRST_RESET_NODE - period)
  h.spent, h.finish, changed = at, now + longest, true
end

local function recallResets()
  for i = 1, #holders do
    local period = FIRST_RESET_NODE - holders[i].node
    for j = 1, period >= 0 and #accounts or 0 do
      local a = accounts[j]
      if period == 0 or period == a.period then
        a.resetAt = max(a.resetAt, holders[i].spent)
      end
    end
  end
  for p = sync.resets + 1, sync.resets + 2 * (request[sync.resets] or 0), 2 do
    if revision ~= 0 and revision < request[p] then
      reset(request[p], request[p + 1])
      lowered = request[p]
    end
  end
end
