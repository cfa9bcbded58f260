// Copies a stack of matrices, or a part of each with zeros for the rest. With `is_ordered`, row i is row `order[i]`.

// The values of `Part`.
#define LOWER 1
#define UPPER 2
#define IDENTITY 3

KERNEL(ITEMS) NAME(GLOBAL T *to, GLOBAL const T *from, GLOBAL const T *order, const Args args) {
    const count rows = args.rows, columns = args.columns, own = (count)GROUP * ITEMS + ITEM;
    const count matrix = own / (rows * columns), rest = own % (rows * columns);
    if (matrix >= args.batch) return;
    const count i = args.to_row == 1 ? rest % rows : rest / columns, j = args.to_row == 1 ? rest / rows : rest % columns;
    T value = real(args.part == IDENTITY && i == j);
    if (args.part != IDENTITY && (args.part != LOWER || j <= i) && (args.part != UPPER || i <= j)) {
        value = AT(from, matrix, args.is_ordered ? (count)real_part(AT(order, matrix, i, 0)) : i, j);
    }
    AT(to, matrix, i, j) = value;
}
