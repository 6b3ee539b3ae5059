"""What is known about a claim, one bit each.

These are plain ints because enum.Flag arithmetic costs more than the rest of a span's processing.
Stored observations hold the numbers, so a bit never changes its meaning.
"""

# What the span stands for.
SUM = 1 << 0  # an agent or workflow total, not one request
EMBEDDING = 1 << 1
UNSURE = 1 << 2  # may be a call: it is one only if no other span accounts for it
FAILED = 1 << 3  # refused before any reply, so not billed
INTERRUPTED = 1 << 4  # timed out, cancelled or broken after it was sent
REPLIED = 1 << 5

# How far its counts can be trusted.
NO_INPUT = 1 << 6
NO_OUTPUT = 1 << 7
BAD_COUNT = 1 << 8
GUESSED = 1 << 9  # the emitter made the counts up from the text
OUTPUT_INFLATED = 1 << 10
OMITS_CACHE = 1 << 11  # its input may hold cache reads that it does not count
RUNNING_TOTAL = 1 << 12  # may include calls from earlier traces
HIDDEN_USAGE = 1 << 13  # the provider billed work that is outside these counts
# 1 << 14 is taken: first-format recordings use it for a call whose wrapper had lost spans.
HOUR_WRITES_STATED = 1 << 22  # it says how many of its cache writes last an hour
LONG_WRITES_STATED = 1 << 36  # and twelve hours
CACHED_MEDIA_STATED = 1 << 37  # it says how many of its cache reads are images or audio
INPUT_IMAGES_STATED = 1 << 23  # it says how many of its input tokens are images
OUTPUT_IMAGES_STATED = 1 << 24
OMITS_WRITES = 1 << 26  # its input may hold cache writes that it does not count
OMITS_INPUT = 1 << 27  # cached input may be in none of its counts
CACHE_UNPLACED = 1 << 28  # nothing shows whether its input includes its cache counts
OMITS_THOUGHTS = 1 << 29  # reasoning may be in none of its counts
LOST_ATTRIBUTES = 1 << 30
REGIONAL = 1 << 31  # served in a region that can cost more
DECLINED = 1 << 32  # the model refused before any output, which is mostly free
QUOTED = 1 << 33  # known only from a reply on a span that is no model call, and may have passed it on
LOOKALIKE = 1 << 44  # it has no response id, and another call at the time has its counts

# What an emitter with no rules of its own shows about its counts. The model decides which doubts follow.
CONVENTION_UNKNOWN = 1 << 41  # its cache counts were taken to be within its input
SHOWS_CACHE_APART = 1 << 42  # they cannot be, and were added
NO_WRITE_COUNT = 1 << 43  # it counts only cache reads
NO_READ_COUNT = 1 << 50  # or only writes
NO_REASONING_COUNT = 1 << 49

# A span with no usage that shows that a model was called. It is a call only if no other is near it.
ENDPOINT_SIGN = 1 << 34
AGENT_SIGN = 1 << 35
TOOL_LOOP = 1 << 48  # each call below it includes the counts of those before

# A data point of a token metric, which is no call.
METRIC = 1 << 46
CUMULATIVE = 1 << 47

# What `Claim.cost` is.
COST_BILLED = 1 << 15
COST_ESTIMATED = 1 << 16
COST_FOREIGN = 1 << 17
COST_UNPROVEN = 1 << 45  # beside COST_BILLED: a library wrote it, and this provider returns no charge

# How it pairs with other spans.
MADE_UP_ID = 1 << 18  # the response id is the library's, so it cannot tell two calls apart
STREAM_REQUEST = 1 << 19  # its usage follows in a STREAM_LOG
STREAM_LOG = 1 << 20
OUTER = 1 << 21  # repeats inner spans that may not name it as their parent
IN_A_TRACE = 1 << 40  # a log record or event that names the span in which it was written
GATEWAY = 1 << 38  # a gateway's record, which its client may have a copy of
RELAYED = 1 << 39  # both have been found
UNDER_A_CLAIM = 1 << 25  # it has no counts, and a span above it may be waiting for a copy that has them

LIFETIME_STATED = HOUR_WRITES_STATED | LONG_WRITES_STATED
STATED = LIFETIME_STATED | CACHED_MEDIA_STATED | INPUT_IMAGES_STATED | OUTPUT_IMAGES_STATED
SIGN = ENDPOINT_SIGN | AGENT_SIGN | TOOL_LOOP
CACHE_DOUBTS = OMITS_CACHE | OMITS_WRITES | OMITS_INPUT | CACHE_UNPLACED
INPUT_IN_DOUBT = OMITS_INPUT | CACHE_UNPLACED
LACKING = CONVENTION_UNKNOWN | NO_WRITE_COUNT | NO_READ_COUNT | NO_REASONING_COUNT
NO_USAGE = NO_INPUT | NO_OUTPUT
ANY_COST = COST_BILLED | COST_ESTIMATED | COST_FOREIGN
