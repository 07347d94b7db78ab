"""The collectives, with the parameter `use_calc_stream`."""

from piragua._src.core.lazy import list_names as _list_names
from piragua._src.distributed import communication as _plain

all_gather = _plain.on_stream(_plain.all_gather)
all_reduce = _plain.on_stream(_plain.all_reduce)
alltoall = _plain.on_stream(_plain.alltoall)
alltoall_single = _plain.on_stream(_plain.alltoall_single)
broadcast = _plain.on_stream(_plain.broadcast)
gather = _plain.on_stream(_plain.gather)
recv = _plain.on_stream(_plain.recv)
reduce = _plain.on_stream(_plain.reduce)
reduce_scatter = _plain.on_stream(_plain.reduce_scatter)
scatter = _plain.on_stream(_plain.scatter)
send = _plain.on_stream(_plain.send)

_list_names(globals())
