KERNEL(ITEMS) NAME(GLOBAL u64 *words, const Args args) {
    const count number = (count)GROUP * ITEMS + ITEM;
    if (number < args.len) words[number] = 0;
}
