"""Protocols, matching and AP. This package reads no files and runs no models."""

from darkmap.scoring.average_precision import RankedOutcomes as RankedOutcomes
from darkmap.scoring.average_precision import average_precision as average_precision
from darkmap.scoring.counts import Counts as Counts
from darkmap.scoring.protocols import PROTOCOLS as PROTOCOLS
from darkmap.scoring.protocols import Protocol as Protocol
from darkmap.scoring.protocols import get_protocol as get_protocol
from darkmap.scoring.scores import ClassResult as ClassResult
from darkmap.scoring.scores import Scores as Scores
