package profile

// Version is the version of the file format that this package writes.
const Version = 2

const magic = "UNSPOOL\x00"

// The kinds of record. docs/format.md lists their fields.
const (
	recordString = iota + 1
	recordHeader
	recordModule
	recordFunction
	recordFunctionSymbol
	recordCode
	recordCodeBytes
	recordLocation
	recordLocationFrames
	recordStack
	recordProcess
	recordThread
	recordThreadName
	recordMapping
	recordMappingEnd
	recordSample
	recordProgress
	recordNote
	recordEnd
	recordSampler
	recordCodeTier
)

const (
	// maxBlockSize bounds a block, both as stored and decompressed.
	maxBlockSize = 64 << 20
	// fullBlockSize is where a Writer starts another block. With a record of
	// MaxCodeBytes after it, a block is still within maxBlockSize.
	fullBlockSize = 1 << 20
	// maxStringSize bounds a name or an argument. A Writer cuts longer ones.
	maxStringSize = 1 << 20
)

// MaxCodeBytes is the size of the largest Code whose bytes a profile keeps.
const MaxCodeBytes = 16 << 20

func zigzag(n int64) uint64   { return uint64(n<<1 ^ n>>63) }
func unzigzag(n uint64) int64 { return int64(n>>1) ^ -int64(n&1) }
