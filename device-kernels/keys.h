// The order of keys, which are held as the unsigned integer KEY of their size.

#define SIGN ((KEY)((KEY)1 << (8 * sizeof(KEY) - 1)))
#define GREATEST ((KEY)~(KEY)0)

// A number that orders as the key does. All NaNs are equal and last, and -0 equals +0.
FUNCTION KEY ordered(KEY key) {
#if INFINITE
    const KEY magnitude = key & ~SIGN;
    return magnitude > (KEY)INFINITE ? GREATEST : key & SIGN ? SIGN - magnitude : SIGN + magnitude;
#else
    return IS_SIGNED ? key ^ SIGN : key;
#endif
}

// A key that no other comes after.
#define LAST_KEY ((KEY)(IS_SIGNED ? GREATEST ^ SIGN : GREATEST))
#define DIGIT(key, shift) ((u32)(ordered(key) >> (shift)) & 255)
