-- Jobs of a run that have no bound of their own, such as stopping 10,000 children. Each is done
-- while the call has budget, and a timer brings a worker back for the rest. A run neither halts
-- nor ends while it has one.
--
-- A chore is a record with a `kind`. `chores.kinds[kind](run, chore)` returns true when it is done.

-- A chore that is already waiting for the same step is replaced.
function chores.add(run, chore)
  local list = runs.touch(run).head.chores or {}
  run.head.chores = list
  for i = #list, max(1, #list - 7), -1 do
    if list[i].kind == chore.kind and chore.step and list[i].step == chore.step then
      list[i] = chore
      return
    end
  end
  list[#list + 1] = chore
end

-- Returns true if none is left. They take turns, so a long one holds no short one up.
function chores.run(run)
  local head = run.head
  while head.chores and not run.is_deleted do
    if call.budget <= 0 then
      run.is_retimed = true
      return false
    end
    local chore = table.remove(head.chores, 1)
    if not head.chores[1] then head.chores = nil end
    local work = chores.kinds[chore.kind] or error('a chore is of the unknown kind ' .. chore.kind)
    if not work(run, chore) then
      head.chores = head.chores or {}
      head.chores[#head.chores + 1] = chore
    end
  end
  return not run.is_deleted
end

-- Visits the open steps after `chore.after`, oldest first. Returns true when it has seen them all.
function chores.each_step(run, chore, visit)
  for n = (chore.after or 0) + 1, run.head.steps do
    local step = steps.look(run, n)
    if step then visit(run, steps.get(run, n), chore) end
    chore.after = n
    if not spend(step and 8 or 0.5) then return false end
  end
  return true
end
