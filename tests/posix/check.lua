-- Arithmetic, strings, coroutines, errors, files, time and memory.
local composite, primes = {}, 0
for word = 0, 100000 >> 3 do composite[word] = 0 end
for n = 2, 100000 do
    if composite[n >> 3] & 1 << (n & 7) == 0 then
        primes = primes + 1
        for it = n * n, 100000, n do composite[it >> 3] = composite[it >> 3] | 1 << (it & 7) end
    end
end
assert(string.format("%.6f", math.exp(1) * math.sin(1)) == "2.287355")
local squares = coroutine.wrap(function() for n = 1, 3 do coroutine.yield(n * n) end end)
assert(squares() + squares() + squares() == 14)
assert(select(2, pcall(error, "thrown", 0)) == "thrown")

local name = os.tmpname()
local file = assert(io.open(name, "w+"))
file:write(string.rep("line\n", 20000))
assert(file:seek("end") == 100000 and file:seek("set", 5) == 5 and file:read("l") == "line")
file:close()
assert(os.rename(name, name .. ".old") and not io.open(name) and os.remove(name .. ".old"))
assert(os.date("!%Y-%m-%d", 86400) == "1970-01-02" and os.time() > 1700000000 and os.clock() > 0)
print(_VERSION .. ": " .. primes .. " primes")
