// What the JPEG kernels share.
#include "basics.cuh"

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)

// One file. An MCU is the smallest rectangle of whole blocks of every component.
struct Jpeg {
    i64 file;                                                 // the address of its first byte
    i64 first_byte, first_segment, first_block, first_pixel;  // in the batch's scratch arrays
    int scan, end;                                            // the bytes that may hold the scan
    int height, width, components;
    int across, down, chroma_across, chroma_down;  // blocks in an MCU
    int per_mcu, component_of_block;               // the latter has two bits for each block of an MCU
    int mcus_across, mcus;
    int interval, restarts;                         // MCUs in a segment, and the markers between the segments
    int top, bottom, left, pitch;                   // the pixels to make
    int mcu_top, mcu_left, mcu_height, mcu_width;   // the MCUs that those need
    int parts, first_part, first_group, first_tile; // in the grids
    int quantization[3], huffman[6];                // where the file has each component's tables
};

// A Huffman table. jpeg_huffman.cuh says how it is indexed, and what entries and skips are.
struct alignas(16) Table {
    u16 entries[TABLE_ENTRIES];
};

// Those of one component.
struct alignas(16) Tables {
    Table table[2];  // DC, then AC
    u16 skips[1 << SKIP_BITS];
    u32 flat_codes[4];  // For a DC difference of 0, then an end of block: the code at the top, and below it the length.
};

// PART_BYTES of a file.
struct alignas(16) Part {
    int end;  // where its first marker other than a restart is, or NO_END
    u32 bytes, restarts, unused;
};
constexpr int NO_END = 0x7fffffff;

// What a stretch of the scan adds, since its last restart if it has one: each component's DC differences, of which the
// low 16 bits count, and the blocks begun.
struct Tally {
    u32 dc[3], blocks, flags;
};

struct alignas(16) States {
    u16 state[16];
};

// PIECE bits of an unstuffed scan: the states that it may start in, and for each, where it leads and its packed tally.
struct Piece {
    States starts;
    u64 links, tallies[15];
};

// A piece's true state, and the tally of all before it but with the piece's own flags.
struct alignas(8) Settled {
    u32 start;
    Tally before;
};

// A block of the window: the bit at which its AC coefficients start, and its DC value in the low 16 bits.
struct alignas(8) Start {
    u32 bit, dc;
};

ASSERT_JPEG_LAYOUT;

struct alignas(16) Words {
    u32 word[4];
};

DEVICE u32 byte_of(const Jpeg& jpeg, int at) { return __ldg(reinterpret_cast<const u8*>(jpeg.file + at)); }

DEVICE void refuse(int* statuses, int which, Status why) { statuses[which] = (int)why; }

// Copies the block's file to shared memory. False if it has a status, which one thread reads so that all agree.
static DEVICE bool begin_file(Jpeg& shared, const Jpeg* __restrict__ jpegs, const int* statuses, int which) {
    __shared__ int status;
    const int t = threadIdx.x;
    if (t < sizeof(Jpeg) / 4) reinterpret_cast<int*>(&shared)[t] = reinterpret_cast<const int*>(jpegs + which)[t];
    if (t == THREADS - 1) status = *static_cast<const volatile int*>(statuses + which);
    __syncthreads();
    return status == (int)Status::SOUND;
}

DEVICE int component_of(const Jpeg& jpeg, int block) { return jpeg.component_of_block >> 2 * block & 3; }

// Among the blocks of an MCU.
DEVICE int first_block_of(const Jpeg& jpeg, int component) {
    return component ? jpeg.across * jpeg.down + (component - 1) * jpeg.chroma_across * jpeg.chroma_down : 0;
}
