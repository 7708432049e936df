"""The constants of model quality, each with its reason."""

# Calibration. The spreads are prior standard deviations on the scale of the logit. They were chosen
# on census, hospital, bank_marketing and adult, and the rows themselves can overrule the last four.

#: Calibration looks at this many features, the most influential. Its cost grows with the square.
CALIBRATED_FEATURES = 16
#: A number's effect may step at these shares of the training rows.
STEP_SHARES = (0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97)
#: This many of a feature's categories, the most frequent, get an effect of their own.
CALIBRATED_CATEGORIES = 9
#: The calibration curve may bend at these shares of the scores.
KNOT_SHARES = (0.0, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 1.0)
#: The level and the slope are nearly free, since many models are trained with class weights.
LEVEL_SPREAD = 3.0
SLOPE_SPREAD = 1.5
BEND_SPREAD = 0.25
FEATURE_SPREAD = 0.12
#: Without scores, the features must tell what the score would have told.
FEATURE_SPREAD_WITHOUT_SCORES = 0.4
FEATURE_SLOPE_SPREAD = 0.08
STRETCH_SPREAD = 0.1
#: Each of those guesses counts as this many measured coefficients. One feature may matter far more
#: than the others, and some streams swing far more than others, so those guesses are loose.
SPREAD_FIRMNESS = 6.0
FEATURE_FIRMNESS = 1.5
STRETCH_FIRMNESS = 1.0
#: The rows are cut into this many stretches of time, to see how much the outcomes swing by chance.
STRETCHES = 12
#: A fit takes at most this many rows of each outcome, which keeps it to about a second.
FITTED_ROWS = 15_000

#: Live labels calibrate once there are this many, with this many outside the largest class.
MIN_CALIBRATION_LABELS = 200
MIN_MINORITY_LABELS = 10
#: It is fitted again whenever the labels have doubled, until this many are outside the largest
#: class. The labels in all are then kept between two bounds.
FULL_MINORITY_LABELS = 1_000
MOST_CALIBRATION_LABELS = (25_600, 409_600)

# Estimates

#: The rows of one decision are thinned to this many at a time. More would not change an estimate.
ESTIMATED_ROWS = 6_000
#: The resolution of the digests of expected outcomes. Each simulated outcome costs their size.
EXPECTED_RESOLUTION = 96
#: An interval's ends are quantiles of this many simulated outcomes.
DRAWS = 300
#: However steady the calibration rows were, the level, the slope (for each standard deviation of
#: the score) and the level among the flagged rows may wander this far on a steady stream.
STEADY_WANDER = (0.04, 0.03, 0.04)
#: Requested labels choose among three beliefs: the calibration holds, it is a little off, or it is
#: void. These are their prior chances.
BELIEF_CHANCES = (0.6, 0.2, 0.2)
#: Under each belief: the further spread of those three terms, and of each bend of the curve.
BELIEF_SPREADS = ((0, 0, 0, 0.01), (0.4, 0.3, 0.25, 0.1), (1.5, 1.2, 0.5, 0.3))
#: The same for a regression's losses, as shares of their size.
REGRESSION_BELIEF_SPREADS = (0, 0.3, 3.0)
#: Earlier labels correct an estimate. They are those of the last week that is fully labelled, so
#: that every weekday counts, or of more days if that takes more to have this many labels.
EARLIER_SECONDS = 7 * 86_400
FEWEST_EARLIER_LABELS = 2_000
#: They count as at most this many.
MOST_EARLIER_LABELS = 20_000
#: Since then, the drift may have changed by this share of itself.
FURTHER_DRIFT = 0.4

# Requests for labels

#: The shares of a request that serve F1, serve the AUC, and are spread evenly. The even share
#: bounds every row's weight, in case the calibration is wrong about where the doubt lies.
REQUEST_SHARES = (0.45, 0.25, 0.3)
MAX_REQUESTED = 10_000
#: Answers count as far down the queue as this share is answered. If only the easy or the quick ones
#: were counted, they would no longer be a fair sample.
MIN_ANSWERED_SHARE = 0.8
MIN_ANSWERS = 10

# Maturity

#: Labels count as complete once this share of each class's labels has usually come.
MATURE_SHARE = 0.99
#: Where delays cannot be seen, the latest days are immature if they have less than this share of
#: the usual coverage.
MATURE_COVERAGE = 0.9
#: With this share of its rows labelled, a period needs no help from requested labels.
FULL_COVERAGE = 0.95
#: With fewer labels than this, and less than half of its rows labelled, a period is estimated.
MIN_MEASURED_LABELS = 30
#: The latest figures, which `status` and Prometheus show, go back whole days for this many rows.
LATEST_ROWS = 2_000
