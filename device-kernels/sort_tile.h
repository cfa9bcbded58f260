// What the kernels of a radix sort share. A group takes one tile of one row.

#define TILE (ITEMS * PER_ITEM)

// Declares the group's `row`, its tile's `place` among the row's `tiles`, and the tile's `start` and `len` in keys.
#define FIND_TILE                                                                               \
    const count group = GROUP, tiles = args.tiles, row = group / tiles, place = group % tiles; \
    const count start = row * args.len + place * TILE, rest = args.len - place * TILE;          \
    const u32 len = rest < TILE ? rest : TILE

// Loads a work-item's keys of a tile, from `first` on and `step` apart. A short tile is filled up with LAST_KEY.
FUNCTION void load_keys(KEY *keys, GLOBAL const KEY *tile, u32 len, u32 first, u32 step) {
    GLOBAL const KEY *const own = tile + first;
    if (len == TILE) {
#pragma unroll
        for (u32 k = 0; k < PER_ITEM; k++) keys[k] = own[k * step];
    } else {
#pragma unroll
        for (u32 k = 0; k < PER_ITEM; k++) keys[k] = first + k * step < len ? own[k * step] : LAST_KEY;
    }
}

// The buffers of a pass that moves keys. `ends` is the scan of each row's counts.
#define KEY_BUFFERS GLOBAL KEY *RESTRICT output, GLOBAL const KEY *RESTRICT input, GLOBAL const count *RESTRICT ends

// Where the tile's keys with a digit go: after the row's with a smaller digit, and earlier tiles' with the same.
#define DIGIT_START(digit) \
    (row * args.len + ((digit) * tiles + place > 0 ? ends[(row * 256 + (digit)) * tiles + place - 1] : 0))

// With POSITIONS, a PAYLOAD moves along with each key. It may start as the key's position in its row. `origin` is where the key lay in the tile.
#if POSITIONS
#define MOVED_BUFFERS KEY_BUFFERS, GLOBAL PAYLOAD *RESTRICT new_payload, GLOBAL const PAYLOAD *RESTRICT payload
#define MOVE_POSITION(target, origin) \
    new_payload[target] = args.is_numbered ? (PAYLOAD)(place * TILE + (origin)) : payload[start + (origin)]
#else
#define MOVED_BUFFERS KEY_BUFFERS
#define MOVE_POSITION(target, origin) (void)0
#endif
