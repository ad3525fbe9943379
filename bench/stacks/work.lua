-- Loops that LuaJIT compiles, calls into its runtime, and some code that it only interprets.
local function sieve(n)
  local composite, count = {}, 0
  for i = 2, n do
    if not composite[i] then
      count = count + 1
      for j = i * i, n, i do composite[j] = true end
    end
  end
  return count
end

local function tree(depth)
  return depth == 0 and {} or { tree(depth - 1), tree(depth - 1) }
end

local function waves(n)
  local sum = 0
  for i = 1, n do sum = sum + math.sin(i) * math.sqrt(i) + i % 7 end
  return sum
end

local function words(n)
  local list = {}
  for i = 1, n do list[i] = ("%x"):format(i * 2654435761 % 4294967296):gsub("a", "b") end
  table.sort(list, function(a, b) return a > b end)
  return #table.concat(list)
end

for _ = 1, 20 do
  sieve(500000)
  tree(16)
  waves(1000000)
  words(20000)
end
