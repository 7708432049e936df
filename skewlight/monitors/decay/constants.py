"""The constants of decay, each with its reason.

They were chosen on census, hospital, bank_marketing, flights and adult. WIDER_LOSS_SCORE was
chosen on rain.
"""

# Blocks

#: A block has at least this many rows, and enough to hold this many outside the largest class.
BLOCK_ROWS = 250
BLOCK_MINORITY_ROWS = 10
MOST_BLOCK_ROWS = 25_000
#: The ledger is read about this many rows at a time.
READ_ROWS = 100_000
#: Each time that a day has this many more rows, its blocks grow by their usual size, up to a limit.
#: That bounds the cost of heavy traffic.
DENSE_DAY_ROWS = 100_000
MOST_BLOCK_FACTOR = 8
#: A report looks at no more than the latest so many blocks.
REPORTED_BLOCKS = 64
#: It looks for the start from this many blocks before the evidence began to grow.
ONSET_BLOCKS = 8
#: A notice is reported again after so many blocks, whose rows may show that it should page.
REVIEW_BLOCKS = (4, 8, 16, 32)
#: A fall that outlasts a break by this many blocks is not that break's doing. A version whose
#: labels have filled as many counts as judged.
SETTLING_BLOCKS = 16
#: All is judged anew if the rows that were passed now have this many times as many labels.
MISSED_LABELS_FACTOR = 1.5

# What is normal

#: Without validation rows, this many blocks of live labels are the reference.
REFERENCE_BLOCKS = 8
#: A signal is judged once this many blocks have shown how much it swings.
FEWEST_BLOCKS = 6
#: Its usual value is learnt from this many. More would let a slow decay become the norm. A group
#: of one feature's values has few rows in each block, and needs more blocks.
LEARNING_BLOCKS = 16
GROUP_LEARNING_BLOCKS = 200

# What is material. `--tolerance decay=X` multiplies all of these.

#: A fall in the AUC. For a nearly perfect model it is this share of what the AUC lacks of 1.
AUC_FALL = 0.05
AUC_FALL_SHARE = 0.5
LEAST_AUC_FALL = 0.01
#: A change in a class's outcomes, over their expected variance. For a rare class that is the share
#: by which they rose or fell.
OUTCOME_RISE = 0.6
OUTCOME_FALL = 0.5
#: A rise of the mean absolute error, or of the share of wrong classes, as a share of itself.
ERROR_RISE = 0.25
#: An estimate is less sure than labels are, so it must fall by this many times as much.
ESTIMATE_FACTOR = 1.5
#: A change in the outcomes of one group of a feature's values, in logits or in typical errors.
GROUP_CHANGE = 0.3

# Evidence

#: The log likelihood ratio that raises an alert. At half of a material change, independent blocks
#: would reach it by chance less often than once in e to this power, which is 22,000 blocks.
EVIDENCE_LIMIT = 10.0
#: One burst may give this share of it, so a lone storm or fraud ring raises nothing.
BURST_SHARE = 0.34
#: An estimate needs more blocks, which gives a break the time to be found first.
ESTIMATE_BURST_SHARE = 0.1
#: One block may take back this share of it.
RECOVERY_SHARE = 0.125
#: The evidence is kept for a change of each of these sizes, against one of half the material size.
CHANGE_SIZES = (1.5, 3.5)
HARMLESS_SIZE = 0.5
#: A change must also exceed this many of the usual swings, and of the usual value's own errors.
SWING_MARGIN = 1.0
ERROR_MARGIN = 1.0
#: A group must differ from its usual value by this many standard errors, since there are many.
GROUP_SCORE = 4.0
#: An alert holds while the change has this share of the size that raises it.
HOLD_SHARE = 0.6
#: Outcomes come in bursts if their blocks vary this many times as much as chance explains.
BURSTY_VARIANCE_RATIO = 3.0
#: The AUC ranks a block's rows among the recent ones, whose weight falls by this with each block.
RANKING_MEMORY = 0.8
#: Scores are ranked in twice this many bins.
SCORE_BINS = 64

# Features and reports

#: This many features, the most influential, are watched for a change of meaning.
WATCHED_FEATURES = 64
#: A regression's residuals are cut off at this many typical errors, since outliers mean little.
LARGEST_RESIDUAL = 3.0
#: A feature or a segment is named from this many standard errors. Many are tried.
NAMING_SCORE = 4.0
#: A change of meaning pages if a second group moves the other way by this many standard errors,
#: and if that undoes the model's difference between the two so many times. A swap does it twice.
SWAP_SCORE = 2.5
REVERSED_RANGE = (1.0, 5.0)
#: A summary gives the outcomes of a group that miss by this many standard errors.
TOLD_SCORE = 2.0
#: The other rows must not lose by this many standard errors.
WIDER_LOSS_SCORE = 2.0
#: It must also put the output this many standard deviations off, on average over all rows.
MEANING_FLOOR = 0.025
#: A segment carries the loss if it has this share of it, and this many times its share of the rows.
CARRIED_SHARE = 0.3
CARRIED_FACTOR = 1.5
MOST_NAMED = 3
#: A feature is named if what it adds to the loss is this share of the squared residuals.
NAMED_LOSS_SHARE = 0.02
#: A feature is named for an estimated fall if this share of its values has moved.
NAMED_MOVE = 0.1
#: A page shows the outcomes of this many groups.
SHOWN_OUTCOMES = 8
#: A break is the cause of a decay that begins within this many blocks of it.
BREAK_BLOCKS = 40
