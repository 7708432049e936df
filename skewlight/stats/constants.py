"""The constants of the statistical methods, each with its reason.

Registration measures the reference with some of them and stores the results in the bundle. A
change to those makes old bundles wrong. The layout of the bins is in `bins.py`.
"""

# Windows

#: The monitor's unit of time. One byte can hold any count of a block.
BLOCK_EVENTS = 250
#: Window lengths in blocks: a gross fault shows in the first, and a subtle one in the last.
WINDOWS = (2, 8, 32, 128)
#: This many blocks count as the recent traffic.
RECENT_BLOCKS = 8

# Seasonal allowances

#: A window length is measured only if the reference holds this many windows of it.
MIN_REFERENCE_WINDOWS = 5
#: With fewer windows than this, a length keeps the whole allowance of the next shorter length.
TRUSTED_WINDOWS = 8
#: However many windows there are, it keeps this share: the reference has seen few seasons.
MIN_INHERITED_SHARE = 0.25
#: Windows overlap as the live ones do, this many to a length. The cap bounds the time it takes.
STARTS_PER_WINDOW = 8
MAX_REFERENCE_WINDOWS = 1024
#: Chance is judged a little sooner in the reference than live, so live tests have that to spare.
TESTS_PER_REFERENCE_WINDOW = 1e3
#: An exponential tail is fitted to the largest one in this many values, but to three at least.
TAIL_ONE_IN = 10
MIN_TAIL_VALUES = 3
#: The largest of N windows is passed once in N + 1. The tail is followed this many of its scales
#: further, and each scale makes that e times rarer.
TAIL_SCALES = 5.0
#: Where the largest values are all alike, the limit is still this many times the largest.
MIN_TAIL_MARGIN = 1.15

# G-tests and steps

#: The seasonal allowance is whole up to 1/32 of the training range beyond that range. From there
#: it falls with this power of the distance, since no season goes several ranges further.
RELIEF_STEEPNESS = 32
RELIEF_POWER = -0.75
#: Steps are measured up to one training range beyond each end, so that outliers do not swamp them.
STEP_RANGE = (-1, 2)
#: A change has ended when the old share fits the latest blocks e^7 times better: about 1,000 times.
ENDED_LOG_LIKELIHOOD = 7

# Playing out a shift

#: Each background is moved this many times, so that a share of changed decisions is not too coarse.
DRAWS = 16
#: Standard errors that are taken off every change of share, so that the harm is a lower bound.
TRANSPORT_CAUTION = 1.5
#: Below this share, values far out of range are rows hit at random, and not a tail that moved.
SCATTERED_SHARE = 0.5

# Comparing explained samples

#: Two samples are cut at these percentiles. Faults show in the tails, so most cuts are there.
CUT_PERCENTILES = (1, 2.5, 5, 7.5, 10, 15, 25, 50, 75, 85, 90, 92.5, 95, 97.5, 99)
#: Values within this share of the largest value from a cut differ from it only by rounding.
CUT_SLACK = 1e-4
#: Standard errors that are taken off a distance between samples, so that it is a lower bound.
DISTANCE_CAUTION = 2
#: A bin's mean is taken over at least this many rows and this share of all rows, or it is noise.
MIN_POOL_ROWS = 8
MIN_POOL_SHARE = 0.02
#: A correction of the curves is trusted as far as it exceeds this many times its noise.
CORRECTION_CAUTION = 2

# Swings

#: Each comparison is a window, a gap before it, and the traffic before the gap that the window is
#: compared with, all in blocks. The gap holds the block in which a fault began.
STEP_COMPARISONS = ((2, 1, 8), (6, 1, 16), (32, 4, 64))
#: A roll-out takes its time, so its window is compared with traffic from about 10,000 events ago.
RAMP_COMPARISON = (8, 24, 32)
#: The first traffic is compared with the whole reference, in windows of these lengths.
START_WINDOWS = (2, 6, 32)
#: Standard errors that are taken off a change in the reference. Chance alone seldom reaches them.
SWING_CAUTION = 3.5
#: A feature has no swing at all unless some change reaches this many standard errors.
SURE_SWING_ERRORS = 4.75
#: The reference's trend is the change from its first to its last part of this share.
TREND_PART = 1 / 3
#: A number is a counter if its median never goes back from one of this many parts of the reference
#: to the next, and the last part has left the first behind but for this share of stray values.
COUNTER_PARTS = 40
COUNTER_STRAY_SHARE = 0.05
#: A counter that has stayed at or under this may be a month, a week or a day, and start again.
LARGEST_CALENDAR_NUMBER = 366
#: A number is sluggish if a typical block has this much more in its fullest bin than all rows do.
SLUGGISH_SHARE = 1 / 3
#: A number that found new values in 5% of the reference's rows, which is this angle, will go on.
OPEN_RANGE_NOVELTY = 0.45
#: Parts with fewer rows than this have medians that are mostly noise.
MIN_COUNTER_ROWS = 5

# Agreement between features

#: A number's bins are pooled into this many levels, so that a few thousand rows fill a table.
AGREEMENT_LEVELS = 12
#: Each cell of a table starts with this many rows that show no dependence.
AGREEMENT_PRIOR_ROWS = 2
#: Scores are kept within these bounds, so that a few odd rows do not outweigh the others.
AGREEMENT_SCORE_RANGE = (-3, 2)
#: Standard errors that are taken off a change of the mean score in the reference.
AGREEMENT_CAUTION = 2.5
#: Scores are compared in a step, in a ramp, and at the start with the reference.
AGREEMENT_COMPARISONS = (STEP_COMPARISONS[1], RAMP_COMPARISON, (START_WINDOWS[1], 0, 0))
