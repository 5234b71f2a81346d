-- A worker says which shapes it has, before it serves them.
--   shapes: { flow, shape, about }...

function ops.register(request)
  for _, each in ipairs(request.shapes) do shapes.register(each.flow, each.shape, each.about) end
end

-- After a rollback, lets any worker take the steps that wait for a shape that is gone.
--   flow, shape

function ops.release_shape(request)
  shapes.release(request.flow, request.shape)
end
