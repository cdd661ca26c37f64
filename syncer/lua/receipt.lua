-- Receipts: the twin of allocation's receipt.go. A node's are one string, of the first that
-- is not settled and then those that have been taken from there on.

local RECEIPT, RECEIPT_SIZE, RECEIPT_LIFE = '<i7', 7, 24 * 3600 * SECOND

-- takeReceipt reports whether a receipt is new, and remembers it.
local function takeReceipt(key, text, receipt, settled)
  local kept = ''
  if text and #text > 0 and #text % RECEIPT_SIZE == 0 then
    local first = unpackRecord(RECEIPT, text)
    if receipt < first then
      return false
    end
    settled = max(settled, first)
    for at = 1 + RECEIPT_SIZE, #text, RECEIPT_SIZE do
      local taken = unpackRecord(RECEIPT, text, at)
      if taken == receipt then
        return false
      elseif taken >= settled then
        kept = kept .. text:sub(at, at + RECEIPT_SIZE - 1)
      end
    end
  end
  store(key, pack(RECEIPT, settled) .. kept .. pack(RECEIPT, receipt), now + RECEIPT_LIFE)
  return true
end
