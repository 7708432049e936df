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
#: A run within a number's usual values must move this share of them, unless it crowds them all.
RUN_STEP_SHARE = 0.6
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
#: Where training had bursts of such values, a run of less than this much traffic may be another.
GLITCH_SECONDS = 3 * HOUR

# Segments

#: Segments are looked at after this many blocks, which is also their shortest window.
SEGMENT_LOOK_BLOCKS = 2
#: A window holds at least this many of a segment's events. The long one shows a partial fault.
SEGMENT_WINDOWS = (30, 240)
#: The long window is looked at in one of this many looks.
LONG_WINDOW_LOOKS = 4
#: Fewer odd values than this in a window are not worth a test.
MIN_ODD_EVENTS = 10
#: A small segment is looked at only about each time that it has had this many more events.
SEGMENT_LOOK_EVENTS = 15
#: A segment's own past serves as its base from the first number of events, and up to the second.
SEGMENT_BASE_EVENTS = (60, 1_000)
#: A step within or near a number's usual values must move this share of a segment's events.
SEGMENT_STEP_SHARE = 0.5
#: The rest of the traffic is sound if it shows less than this share of a segment's change.
SOUND_REST_SHARE = 0.2
#: Fewer events than this cannot show that the rest of the traffic, or a segment, is sound.
MIN_REST_EVENTS = 20
#: A segment is new if the traffic before its first event should have had this many of its events.
NEW_SEGMENT_EVENTS = 20
#: Training has no room for a segment's values if they alone are this many times as common.
ROOM_FACTOR = 3
#: A population may reach past the training range, but not with this share of its values.
NOVEL_MAJORITY = 0.5
#: No population has the first share of its values in a tail, or in one bin of a number, that
#: normally holds no more than the second and the third.
CROWDED_SHARE = 0.9
THIN_TAIL_SHARE = 0.025
THIN_BIN_SHARE = 0.1
#: A break in more segments than this is called a break in all traffic.
MAX_NAMED_SEGMENTS = 5
#: In standard errors: a segment's change counts from here on.
SEGMENT_CAUTION = 3
#: Whether a break is confined is judged on its latest blocks, so that it is seen to spread.
CONFINEMENT_BLOCKS = 32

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
#: Pauses come at random if their median absolute deviation is this share of their median.
RANDOM_PAUSE_SPREAD = 0.3
#: A few days say little about the longest random pause. So it may be this many times the median of
#: all pauses, as far as that is within the second number of times the usual one at this hour.
RANDOM_PAUSE_FACTORS = (10, 5)
