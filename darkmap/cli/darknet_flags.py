"""The flags that `detector map` accepts in either fork of Darknet, and that have no effect there.

darkmap accepts them too, so that a script needs only the program's name changed. Each is in the
parser's normalized form: lower case, without dashes or underscores.
"""

from darkmap.cli.parser import IgnoredFlags

_DISPLAY_FLAGS = (
    "color colour nocolor nocolour dontshow noshow show showimgs showdetails verbose trace "
    "extoutput dontdrawbbox heatmap heatmaps"
)
_BOOLEAN_FLAGS = (
    "benchmark benchmarklayers boxes noboxes clear cudadebugsync fuse dontfuse nofuse fp16 fp32 "
    "map random savelabels"
)
_VALUE_FLAGS = (
    "avgframes c camera chart gpus height hier httpposthost jsonfileoutput jsonport log "
    "mapepochs mjpegport nms nmsthresh numofclusters out outfilename prefix s saveweights "
    "skipclasses timelimitsec width"
)

DARKNET_FLAGS = IgnoredFlags(
    silent_flags=frozenset(_DISPLAY_FLAGS.split()),
    boolean_flags=frozenset(_BOOLEAN_FLAGS.split()),
    value_flags=frozenset(_VALUE_FLAGS.split()),
)
