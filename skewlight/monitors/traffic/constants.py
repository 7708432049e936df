"""The thresholds for following traffic, each with its reason. Times are in seconds."""

HOUR = 3_600
DAY = 24 * HOUR

# Old events

#: Retries and uneven partitions make events this late. Later ones are about another time.
LATENESS_SECONDS = HOUR
#: The present is the median of this many blocks, so that one block of wrong times cannot move it.
PRESENT_BLOCKS = 3
#: A time that is further ahead of the wall clock than this is wrong.
FUTURE_SECONDS = HOUR
#: The events of several streams have no sure order until all of them have been quiet for this long.
SETTLED_SECONDS = 2

# Short runs

#: The latest events are looked at each time this many more have come.
RUN_STRIDE = 10
#: The short window shows a total fault. The long one shows a partial fault in a small batch.
RUN_WINDOWS = (30, 120)
#: Fewer faulty events than this may be one odd request.
MIN_RUN_EVENTS = 20
#: A few events cannot fill many bins, so the screen pools a feature's values into this many groups.
RUN_VALUE_GROUPS = 12
#: Unchanged traffic passes this deviance over all groups about once in 100,000 looks.
RUN_SCREEN = 45
#: No group counts as rarer than this, or a single odd value would pass the screen.
MIN_GROUP_SHARE = 1e-3
#: A feature follows the clock if neighbouring events agree in it this much more often than chance.
NEIGHBOUR_AGREEMENT = 0.12
#: A run that is over in less time may be one client's burst. It must be harmful enough to page
#: even when spread over a whole block.
LASTING_RUN_SECONDS = 60
#: Where training had bursts of missing or unseen values, a shorter one is left to the blocks.
SHORT_OUTAGE_SECONDS = 6 * HOUR

# Rhythm

#: Shorter pauses are not remembered.
SHORTEST_PAUSE_SECONDS = 120
#: Five weeks show each weekday often enough for a median to ignore holidays and outages.
RHYTHM_DAYS = 35
#: Traffic that stops this much earlier than usual has stopped as usual.
EARLY_STOP_SECONDS = HOUR
#: In its first day, a pause is compared with those of this many hours before it.
FIRST_DAY_HOURS = 6
#: A usual pause may grow by this many times its length, but by no more than the larger of the next
#: two. Short pauses come by chance and vary widely. Long ones come from a schedule.
SHORT_PAUSE_GROWTH = 3
LONG_PAUSE_GROWTH_SECONDS = 2 * HOUR
LONG_PAUSE_GROWTH = 1 / 8
#: It may also grow by this many median absolute deviations. The longest of several random pauses
#: goes that far about once in 10,000 times.
PAUSE_DEVIATIONS = 12
#: A pause of more than this many times the median was an outage or a holiday. It is no precedent.
PRECEDENT_FACTOR = 1.5
