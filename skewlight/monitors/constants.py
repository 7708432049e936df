"""Every threshold of the monitor, each with its reason.

Lengths of time are in blocks of about 250 events, unless the name gives another unit. An *effect*
is a mean change of the model's output, in standard deviations of that output in training. The
constants that registration also depends on are in `stats/constants.py`.
"""

# What an operator can set

#: Each tolerance can be set for all features or for one. `floor` is the smallest effect that
#: pages, and `flips` the smallest share of changed rare decisions that pages. The last four
#: multiply the limits that were measured on the reference.
DEFAULT_TOLERANCES = {
    "floor": 0.025,
    "flips": 0.11,
    "values": 1.0,
    "missing": 1.0,
    "unseen": 1.0,
    "step": 1.0,
    "decay": 1.0,
}

# Merging counts

#: A stream whose event time is stuck delays the other streams for no longer than this.
LONGEST_STREAM_WAIT_SECONDS = 300
#: One round reads at most this many cells and counts, which bounds its time and its memory.
MAX_CELLS_PER_ROUND = 256
MAX_COUNTS_PER_ROUND = 4_000_000
#: Explained rows are kept in memory for this long. No check on them has a longer window.
SAMPLED_BLOCKS = 128
#: A checkpoint is kept for this many times the largest power of two that divides its number. So
#: the start of any window is known to within an eighth of the window's length.
CHECKPOINT_DENSITY = 16

# Shared by the checks

#: Live windows run from 500 events, for a gross fault, to 33 million, for a subtle one.
LIVE_WINDOWS = tuple(2 * 4**power for power in range(9))
#: A long window changes slowly, so it is tested only this many times within its own length.
LOOKS_PER_WINDOW = 4
#: Until more than this share of a window has passed, the next shorter window covers the traffic.
MIN_WINDOW_FILL = 1 / 4
#: Independent events raise a false finding less than once in this many tests of one track. With
#: the sets and looks that a track gets, that is about once in ten million events for all of them.
TESTS_PER_FALSE_FINDING = 1e7
#: A test that only confirms another test's result is one test and not thousands, so it needs only
#: this share of the chance limit.
CONFIRMATION_SHARE = 1 / 2
#: A page stays open down to this share of the effect that opens it, so that it does not flap.
HOLD_SHARE = 1 / 2
#: A finding is over only when its scope has had this many events without it.
QUIET_EVENTS = 50
#: A scope counts as having at least this many events in a block, so that its findings do end.
MIN_EVENTS_PER_BLOCK = 0.1
#: A harmless change in a smaller share of the events is not worth even a notice.
SMALLEST_SHARE = 0.01
#: A change in this share of the events is too large to be a side effect of something else.
GLARING_SHARE = 0.5
#: A finding lists this many event ids: enough to look up, and few enough for a message.
EXAMPLE_COUNT = 3
#: The change point of a histogram is known to about this share of the window that showed it.
ONSET_SLACK_SHARE = 1 / 4
#: The change point of a symptom is less sharp, because a symptom follows its cause weakly.
SYMPTOM_SLACK_SHARE = 1 / 2
#: The scale of a feature's attributions is at least this many standard deviations of the output,
#: so that a feature which the model ignores does not cause a division by zero.
MIN_INFLUENCE = 1e-3

# Shift detection

#: Pearson's statistic is at least half the deviance and needs no logarithm. A set of bins that
#: stays under this value is far from any limit, so its deviance is not computed.
PEARSON_SCREEN = 4
#: A window that lasts less than this share of a reference window's time has seen too little of
#: the day or the season to be compared with it.
MIN_TIME_SHARE = 1 / 4
#: A bin that gets less than this share of the seasonal allowance lies about a whole range beyond
#: the training values. Chance seldom puts several values there, so a weaker test is enough.
FAR_OUT_RELIEF = 0.1
#: A change that is already over is reported only by windows up to this long: it was a spike.
SPIKE_BLOCKS = 8
#: Measuring a shift is costly, so one that has long been known is measured only this often.
REMEASURE_BLOCKS = 4
#: The checks see one in this many blocks even of quiet traffic. The long windows are due only at
#: such blocks, so the screen can leave them out.
MOST_SKIPPED_BLOCKS = 64
#: The search for a change point reaches back this many windows, to include traffic from before.
LOOKBACK_WINDOWS = 2

# Breaks

#: A window is compared with its base at most this many times within its own length.
BREAK_LOOKS_PER_WINDOW = 4
#: The first traffic is compared with the reference for this long. By then it has a past of its own.
START_BLOCKS = 48
#: A change is a break if it passes chance by this many times the feature's own largest swing. A
#: slow change of the values must be clearer than a step, since populations change slowly.
SWING_FACTOR = 2.0
SLOW_SWING_FACTOR = 2.5
#: A jump in distance must also move nearly every value, so it needs less of a margin.
JUMP_SWING_FACTOR = 1.5
#: However sure a change is, it must have this size. There is one for each sign: missing, novel,
#: far, stuck, peak, shape and distance. An angle of 2.8 is a share of 97%, and 0.4 is one of 4%.
SMALLEST_STEP = (0.0, 0.0, 0.0, 2.8, 0.2, 0.2, 0.1)
SMALLEST_SLOW_CHANGE = (0.4, 0.4, 0.0, 2.8, 0.75, 0.6, 0.2)
#: A step from traffic that was normal needs only this share of its limit, if it passes the whole
#: limit against the normal counts.
NEARLY_SURE_STEP = 0.6
#: Two histograms of one population seldom have a set of bins with a greater deviance than this.
ALIKE_DEVIANCE = 16
#: The reference's trend, less this many standard errors, may go on this many times as far again.
TREND_CAUTION = 3
TREND_REACH = 4
#: Values are far if an empty stretch of this many training ranges lies between them and all others,
#: or of this many times the feature's swing in distance.
FAR_RANGES = 1 / 4
FAR_SWINGS = 4
#: A number that swings by this much, as rain does, may have a record this many ranges further out.
WILD_SWING = 2
BURST_RANGES = 2
#: A distance counts only if this share of the values has moved past some edge.
MOST_VALUES_SHARE = 0.9
#: A bin with a smaller share of the events holds only stray values.
STRAY_SHARE = 0.005
#: A value is not stuck if it already had this share of the events, or has stood for fewer blocks.
STUCK_EARLIER_SHARE = 0.8
STUCK_BLOCKS = 6
#: Traffic that comes faster than the training rows did gets at most this many times their swings.
MAX_HASTE_FACTOR = 8
#: When a population moves, many features move. So the change of the feature in this place, by size,
#: counts as a swing of those before it. Two swapped columns take the first two places.
STIRRED_PLACE = 3
#: A population that moves makes small steps, and finds a few new values. In such traffic a change
#: under this angle is in doubt, and pages only if it does this many times the harm.
DOUBTFUL_CHANGE = 0.6
DOUBTFUL_HARM_FACTOR = 3
#: A feature comes in bursts if it swings by more than this from one short window to the next.
BURSTY_SWING = 0.1
#: Such a feature has glitches that are over before anyone could act. Its break pages once it has
#: lasted this many blocks, or has broken this many events and this share of the latest block.
LASTING_BLOCKS = 4
LASTING_EVENTS = 200
LASTING_SHARE = 0.8
#: From this age on, a break that shows only now and then is judged by its mean share.
RECURRING_BLOCKS = 7
#: A break of such a feature's values must also look mended for this long.
SEASONAL_QUIET_BLOCKS = 8
#: A jump stays open while the traffic is this near to the limit, measured from before the jump.
STEP_HOLD_SHARE = 0.75
#: The allowances of an older bundle are about this many times the swings that they came from.
OLD_BUNDLE_MARGIN = 1.5

# Disagreement between features

#: A pair's mean score must fall by this many times its own largest swing, beyond chance.
DISAGREEMENT_SWINGS = 2.5
#: It must also fall by this many standard deviations of the scores: in a step, in a ramp, and at
#: the start. Relations loosen with time, so slow changes must be larger.
SMALLEST_DISAGREEMENT = (0.45, 0.55, 0.6)
#: A relation is tight if mixing its values up lowers the score by this many standard deviations. A
#: looser one is judged only while its numbers have changed by less than this angle.
TIGHT_RELATION = 2
SETTLED_CHANGE = 0.3
#: In choosing which of two features to blame, a change of its own values weighs at most this much
#: against their pair. A second pair that has fallen as far then outweighs it.
OWN_CHANGE_WEIGHT = 1 / 2
#: A disagreement is over when no more than this share of its fall is left in so many blocks.
AGREEING_SHARE = 1 / 3
AGREEING_BLOCKS = 4
#: A number that disagrees in this share of the rows is taken as mixed up, and not as merely moved.
MIXED_UP_SHARE = 0.75

# Tabular features

#: With fewer rare backgrounds than this, a share of rare decisions is too rough to page on.
MIN_RARE_BACKGROUNDS = 8
#: Change points are noisy, so onsets that are this close may have one cause.
SAME_ONSET_BLOCKS = 3
#: Old checkpoints are sparse, so the allowed gap between two features' onsets grows with their age.
SAME_CAUSE_AGE_SHARE = 1 / 4

# Images and texts

#: The explained sample is kept for a limited time, so it has fewer windows than the counts have.
MEDIA_WINDOWS = (2, 8, 32, SAMPLED_BLOCKS)
#: A test on the explained sample costs more than one on counts, so it runs less often.
MEDIA_LOOKS_PER_WINDOW = 4
#: A difference that was there from the first event may be overfitting, unless it has this many
#: times the effect that pages.
MEDIA_GROSS_FLOORS = 4
#: The reference's sample is cut into this many periods to see how much it varies by itself.
MEDIA_PERIODS = 8
#: Live traffic may vary this many times as much as the most unusual of those periods.
MEDIA_SEASONAL_MARGIN = 2
#: A sample whose weights stand for less of the traffic holds nearly only rare rows, by chance.
MIN_SAMPLE_COVERAGE = 0.3
#: A vocabulary fits its training texts better than others, but not by this share of the tokens.
GROSS_UNKNOWN_SHARE = 0.1

# Predictions

#: No known cause backs up a shift of the predictions, so it pages only from this many floors.
PREDICTION_PAGE_FLOORS = 4
#: Standard errors that are taken off a measured change, so that the alert can say "at least".
PREDICTION_CAUTION = 2
#: The largest shift of the predictions, in standard deviations, that overfitting can explain.
MAX_OVERFITTING_EFFECT = 0.5
#: The rare rate is a symptom too, so it pages only from this many times the tolerance for flips.
RARE_RATE_PAGE_FLIPS = 2.5
#: A rare rate that differs from all earlier traffic by less than this share of the chance limit
#: has been so from the start.
UNCHANGED_RATE_SHARE = 1 / 4

# Served predictions that the model does not give

#: The short window shows a full mismatch quickly. The long one shows a mismatch in a few rows.
MISMATCH_WINDOWS = (8, 64)
#: A mismatch stays in its window for long, so a few looks are enough.
MISMATCH_LOOKS_PER_WINDOW = 4
#: A mismatch is over if no row in this last share of the window differs.
MISMATCH_RECENT_SHARE = 1 / 2
#: Fewer differing rows may be odd events, and not another model.
MISMATCH_MIN_ROWS = 5
#: A server may round a probability to two decimals, which moves it by up to 0.005.
ROUNDED_PROBABILITY = 0.0051
#: A server may round a predicted value by this share of the predictions' standard deviation.
ROUNDED_VALUE_SHARE = 0.01
#: A possible cause is tried on this many rows, because trying one may run the model.
CAUSE_TRIAL_ROWS = 50
#: A cause is named if it accounts for this share of those rows. The rest may have another cause.
CAUSE_MIN_SHARE = 0.9
#: This many early-stopped models stay loaded, so that a lasting mismatch does not reload them.
CACHED_TRIAL_MODELS = 4

# Interactions

#: Only the explained sample shows interactions, and short windows hold too little of it.
INTERACTION_WINDOWS = (32, SAMPLED_BLOCKS)
#: The finding is only a notice, so it need not be prompt.
INTERACTION_LOOKS_PER_WINDOW = 2
#: With fewer effective rows, the estimate of the noise is itself mostly noise.
INTERACTION_MIN_ROWS = 30
#: The reference's sample is cut into this many periods to see how much it varies by itself.
INTERACTION_PERIODS = 12
#: These two apply to squared distances, so 4 means twice the distance. A period counts as far as
#: it is twice its noise, and live traffic may stray twice as far as the most unusual period.
INTERACTION_NOISE_MARGIN = 4
INTERACTION_SEASONAL_MARGIN = 4

# Labels

#: Labels are judged on the latest records, up to this many, which bounds the time of one pass.
MAX_LABELLED_RECORDS = 20_000
#: Labels are judged at most this often, and may take at most this share of the monitor's time.
LABEL_INTERVAL_SECONDS = 1
LABEL_TIME_SHARE = 0.05
#: Windows in labelled rows. A short one shows a recent change, and a long one a subtle change.
LABEL_WINDOWS = tuple(MAX_LABELLED_RECORDS // part for part in (64, 16, 4, 1))
#: Fewer labels cannot be split into groups of values that each tell something.
MIN_LABELLED_ROWS = 100
#: In standard errors. Many groups are tested again and again, so the limit is high.
RESIDUAL_LIMIT = 5.0
#: An open alert holds down to this many standard errors, so that it does not flap.
RESIDUAL_HOLD_LIMIT = 3.5
#: A group's residuals count as far as they exceed this many standard errors.
RESIDUAL_CAUTION = 2
#: The summary names at most this many groups, and after the worst only those that are this clear.
NAMED_GROUPS = 2
NAMED_GROUP_SCORE = 3
#: A number's values are tested in this many ranges, few enough for each to have many labels.
RESIDUAL_RANGES = 6
#: The mean of fewer residuals is far from normally distributed.
MIN_GROUP_ROWS = 10
#: A few surprising outcomes in a small group make heavy tails. The variance of this many more rows
#: allows for that.
PRIOR_ROWS = 4
#: A quadratic in the prediction's rank absorbs a new base rate and general overconfidence.
CALIBRATION_TERMS = 3
#: No prediction counts as surer than this variance says, or one surprise would outweigh all rows.
MIN_OUTCOME_VARIANCE = 1e-3
#: A window is cut into this many stretches of time, to see whether outcomes come in bursts.
STRETCHES = 16
#: A group must be spread over this many stretches, or it may show nothing but one burst.
MIN_GROUP_STRETCHES = STRETCHES / 2
#: Sixteen stretches overstate a variance by this much now and then, with no bursts at all.
BURST_NOISE = 1.3
#: From this ratio of variances on, a model may have learnt single bursts of its training data.
BURSTY_VARIANCE_RATIO = 5
#: Whether it has is judged on this first share of the labels at least, and from this many standard
#: errors. Only the direction matters there.
EARLY_LABEL_SHARE = 1 / 3
EARLY_RESIDUAL_SCORE = 1
#: A Newton step overshoots where predictions are near 0 or 1, so its effect is capped.
MAX_NEWTON_EFFECT = 4

# Figures for dashboards

#: A snapshot covers this many blocks, and one is taken each time that many have passed.
SNAPSHOT_BLOCKS = 8
#: An extra snapshot is taken this early, so that a new dashboard is not empty for long.
FIRST_SNAPSHOT_BLOCK = 2
#: Snapshots are thinned as checkpoints are, but more of them are kept, to draw smooth lines.
SNAPSHOT_DENSITY = 256
#: A chart has room for this many cohorts of labels. A smaller cohort has too wide an interval.
MAX_COHORTS = 12
MIN_COHORT_ROWS = 200
#: The loss is smooth along the integration path, so this many Gauss-Legendre nodes are enough.
LOSS_QUADRATURE_NODES = 6
#: This keeps the slope of the log loss finite where a probability is 0 or 1.
MIN_LOSS_VARIANCE = 1e-2

# Correlating findings

#: For this long a feature with a greater effect may still take over an alert's heading.
SETTLING_BLOCKS = 8
#: Its effect must be this many times as large, so that two equal features do not take turns.
TAKEOVER_FACTOR = 1.2
#: After that, an alert is told anew only if its effect grows this many times.
MUCH_WORSE_FACTOR = 2
#: Old checkpoints are sparse, so the allowed gap between two findings' onsets grows with their age.
SAME_ALERT_AGE_SHARE = 1 / 8

# A second fault of a broken feature

#: New values must show in each of this many blocks, so that one odd batch does not page again.
SECOND_FAULT_BLOCKS = 2
#: The first fault must have lasted this long, or its own values may not all have been seen.
FIRST_FAULT_BLOCKS = 2
#: A value is new if it is this many times as common as expected, by this many standard errors.
SECOND_FAULT_FACTOR = 1.5
SECOND_FAULT_ERRORS = 3
#: New values in a smaller share of the events leave the alert's story as it is.
SECOND_FAULT_SHARE = 0.1
#: While the first fault goes on, new values that a population could have need this share.
SECOND_FAULT_PLAUSIBLE_SHARE = 0.3
#: No population puts this share of the events on one new value.
SECOND_FAULT_STUCK_SHARE = 0.98
#: A season that training has not seen may bring values this many widths of its range beyond it.
SECOND_FAULT_SEASON_REACH = 1

# Words and charts of an alert

#: A sentence names at most this many categories. Each has at least this share of the largest gain.
NAMED_CATEGORIES = 3
NAMED_CATEGORY_SHARE = 1 / 2
#: A bin at the end of a range is left out if it gained less than this share of the largest gain.
NEGLIGIBLE_GAIN_SHARE = 1e-3
#: An edge is rounded to this many digits below the leading digit of the training range's width.
EDGE_DIGITS = 3
#: Shares between these two are written with a decimal, since a whole percent would be too rough.
DECIMAL_PERCENT_RANGE = (0.0005, 0.095)
#: The charts on an alert's page have room for this many bars.
CHART_VALUE_RANGES = 9
CHART_CATEGORIES = 14
CHART_ATTRIBUTION_BINS = 13
#: This share at each end joins the last bar, so that outliers do not squeeze the chart.
CHART_TAIL_SHARE = 0.002

# The pipeline's operation

#: A backlog is a notice from this share of the size that pages, which leaves time to act.
BACKLOG_NOTICE_SHARE = 0.5
#: That notice stays open down to this share, so that it does not flap.
BACKLOG_HOLD_SHARE = 0.1
#: The share of rejects is judged on this many messages, or sooner if it is sure to page.
JUDGED_MESSAGES = 1_000
#: Any stream has a few bad messages. This share of rejects is a notice, and the next one a page.
REJECTED_NOTICE_SHARE = 0.01
REJECTED_PAGE_SHARE = 0.1
#: An open alert on rejects holds down to this share of the notice's limit.
REJECTED_HOLD_SHARE = 1 / 4
#: A gap in the offsets is a single event. Its alert stays open this long, so that it is seen.
GAP_SECONDS = 3_600
#: Rejects that name no model are judged over one to two spans of this many messages or seconds.
NAMELESS_SPAN_MESSAGES = 10_000
NAMELESS_SPAN_SECONDS = 3_600
#: A burst of junk is no emergency. It is a notice from the first number, and pages from the second.
NAMELESS_FOR_NOTICE = 100
NAMELESS_FOR_PAGE = 1_000

# The service

#: At shutdown, rounds that are under way get this long to be stored.
CLOSING_SECONDS = 10
