//! Copying a two-dimensional block of elements between any strides.

use std::mem::MaybeUninit;

use crate::simd::{Isa, MAX_LANES, Simd, dispatch, opaque, prefetch};

/// How far ahead [`fetch_later_row`] looks.
const ROWS_AHEAD: usize = 64;

/// Where a tile's elements lie. Strides are in elements.
#[derive(Clone, Copy)]
pub(crate) struct Plane {
    pub(crate) start: *mut u8,
    pub(crate) row_stride: usize,
    pub(crate) column_stride: usize,
}

impl Plane {
    /// Rows of `columns` elements, one after another.
    pub(crate) fn packed(start: *mut u8, columns: usize) -> Self {
        Self { start, row_stride: columns, column_stride: 1 }
    }

    fn transposed(self) -> Self {
        Self { start: self.start, row_stride: self.column_stride, column_stride: self.row_stride }
    }

    #[inline(always)]
    pub(crate) fn at<T>(self, row: usize, column: usize) -> *mut T {
        self.start.cast::<T>().wrapping_add(row * self.row_stride + column * self.column_stride)
    }
}

/// Copies `rows` by `columns` elements.
///
/// # Safety
/// The tile is readable at `source` and writable at `target`, and the two share no element.
pub(crate) type CopyTile = unsafe fn(isa: Isa, source: Plane, target: Plane, rows: usize, columns: usize);

/// The copier for plain elements of `width` bytes, if that is the width of an integer.
#[inline]
pub(crate) fn copier(width: usize) -> Option<CopyTile> {
    // A static keeps other crates from compiling copies of their own.
    static COPIERS: [CopyTile; 4] = [copy_tile::<1>, copy_tile::<2>, copy_tile::<4>, copy_tile::<8>];
    COPIERS.get(width.trailing_zeros() as usize).copied().filter(|_| width.is_power_of_two())
}

type Bytes<const WIDTH: usize> = MaybeUninit<[u8; WIDTH]>;

/// See [`CopyTile`].
unsafe fn copy_tile<const WIDTH: usize>(isa: Isa, source: Plane, target: Plane, rows: usize, columns: usize) {
    let upright = columns > 1 && (target.column_stride == 1 || target.row_stride != 1 || rows == 1);
    let (source, target, rows, columns) = if upright {
        (source, target, rows, columns)
    } else {
        (source.transposed(), target.transposed(), columns, rows)
    };
    // SAFETY: the caller's promise, and each arm has the strides that its function asks for.
    unsafe {
        match (target.column_stride, source.column_stride, source.row_stride) {
            (1, 1, _) => copy_rows::<WIDTH>(source, target, rows, columns),
            (1, 0, _) if columns >= 4 && WIDTH == 4 => dispatch!(isa, |s| fill_words(s, source, target, rows, columns)),
            (1, 0, _) if columns >= 8 => (0..rows).for_each(|row| {
                let value = source.at::<Bytes<WIDTH>>(row, 0).read();
                std::slice::from_raw_parts_mut(target.at(row, 0), columns).fill(value);
            }),
            (1, 2.., 1) if rows > 1 => transpose::<WIDTH>(isa, source, target, rows, columns),
            (1, 2, _) if columns >= 16 && WIDTH == 4 => dispatch!(isa, |_| every_other(source, target, rows, columns)),
            _ => copy_each::<WIDTH>(source, target, rows, columns),
        }
    }
}

#[inline(never)]
unsafe fn copy_each<const WIDTH: usize>(source: Plane, target: Plane, rows: usize, columns: usize) {
    // SAFETY: every index is in the tile.
    unsafe {
        if columns < 8 && rows > columns {
            return copy_each::<WIDTH>(source.transposed(), target.transposed(), columns, rows);
        }
        for row in 0..rows {
            for column in (0..columns).map(opaque) {
                target.at::<Bytes<WIDTH>>(row, column).write(source.at::<Bytes<WIDTH>>(row, column).read());
            }
        }
    }
}

/// Fetches the row that will be written some time after this one of `len` elements, if rows are short and have gaps
/// between them, as in one part of a Concat along the channels. The processor does not foresee such writes.
#[inline(always)]
pub(crate) fn fetch_later_row<T>(row: *const T, len: usize, stride: usize) {
    if stride > len && len * size_of::<T>() <= 128 {
        let later = row.wrapping_add(ROWS_AHEAD * stride);
        prefetch(later);
        prefetch(later.wrapping_add(len).wrapping_sub(1));
    }
}

/// Both planes have a column stride of 1.
#[inline(never)]
unsafe fn copy_rows<const WIDTH: usize>(source: Plane, target: Plane, rows: usize, columns: usize) {
    let bytes = columns * WIDTH;
    // A short row is its first and its last bytes, which may overlap: quicker than a call to `memcpy`.
    macro_rules! each_row {
        ($($offset:expr => $len:expr),*) => {
            for row in (0..rows).map(opaque) {
                let (from, to) = (source.at::<Bytes<WIDTH>>(row, 0), target.at::<Bytes<WIDTH>>(row, 0));
                if bytes > 32 {
                    fetch_later_row(to, columns, target.row_stride);
                }
                // SAFETY: the range is within the row.
                $(unsafe { to.cast::<u8>().add($offset).copy_from_nonoverlapping(from.cast::<u8>().add($offset), $len) };)*
            }
        };
    }
    match bytes {
        2..4 => each_row!(0 => 2, bytes - 2 => 2),
        4..8 => each_row!(0 => 4, bytes - 4 => 4),
        8..16 => each_row!(0 => 8, bytes - 8 => 8),
        16..=32 => each_row!(0 => 16, bytes - 16 => 16),
        33..=64 => each_row!(0 => 32, bytes - 32 => 32),
        65..=128 => each_row!(0 => 64, bytes - 64 => 64),
        _ => each_row!(0 => bytes),
    }
}

/// Four-byte elements, with column strides of 0 in the source and 1 in the target.
#[inline(always)]
unsafe fn fill_words<S: Simd>(s: S, source: Plane, target: Plane, rows: usize, columns: usize) {
    let whole = columns - columns % S::LANES;
    for row in 0..rows {
        // SAFETY: every access is in the tile.
        unsafe {
            let (value, start) = (s.splat(source.at::<f32>(row, 0).read()), target.at::<f32>(row, 0));
            for column in (0..whole).step_by(S::LANES) {
                value.write(start.add(column));
            }
            if whole < columns {
                value.write_partial(start.add(whole), columns - whole);
            }
        }
    }
}

/// Four-byte elements, with column strides of 2 in the source and 1 in the target. The known stride lets it vectorise.
#[inline(always)]
unsafe fn every_other(source: Plane, target: Plane, rows: usize, columns: usize) {
    for row in 0..rows {
        let (from, to) = (source.at::<u32>(row, 0), target.at::<u32>(row, 0));
        for column in 0..columns {
            // SAFETY: both elements are in the tile.
            unsafe { to.add(column).write(from.add(2 * column).read()) };
        }
    }
}

/// The source has a row stride of 1 and the target a column stride of 1.
unsafe fn transpose<const WIDTH: usize>(isa: Isa, source: Plane, target: Plane, rows: usize, columns: usize) {
    let packed_columns = if target.row_stride == columns { columns } else { 0 };
    let packed_rows = if source.column_stride == rows { rows } else { 0 };
    // SAFETY: the caller's promise, and each arm has the sizes and strides that its function asks for.
    unsafe {
        match (WIDTH, packed_columns, packed_rows) {
            _ if rows * columns < 32 => copy_each::<WIDTH>(source, target, rows, columns),
            (4, 2, _) => dispatch!(isa, |_| interleave::<u32, 2>(source, target, rows)),
            (4, 3, _) => dispatch!(isa, |_| interleave::<u32, 3>(source, target, rows)),
            (4, 4, _) => dispatch!(isa, |_| interleave::<u32, 4>(source, target, rows)),
            (1, 3, _) => dispatch!(isa, |_| interleave::<u8, 3>(source, target, rows)),
            (4, _, 2) => dispatch!(isa, |_| separate::<u32, 2>(source, target, columns)),
            (4, _, 3) => dispatch!(isa, |_| separate::<u32, 3>(source, target, columns)),
            (4, _, 4) => dispatch!(isa, |_| separate::<u32, 4>(source, target, columns)),
            (1, _, 3) => dispatch!(isa, |_| separate::<u8, 3>(source, target, columns)),
            (4, ..) if rows.min(columns) >= 3 => {
                dispatch!(isa, |s| transpose_words(s, source, target, rows, columns));
            }
            (1, ..) => transpose_narrow::<1, 8>(source, target, rows, columns),
            (2, ..) => transpose_narrow::<2, 4>(source, target, rows, columns),
            _ => copy_each::<WIDTH>(source, target, rows, columns),
        }
    }
}

/// A transposition into `N` packed columns: planes into pixels.
#[inline(always)]
unsafe fn interleave<T: Copy, const N: usize>(source: Plane, target: Plane, rows: usize) {
    for row in 0..rows {
        for column in 0..N {
            let from = source.start.cast::<T>().wrapping_add(column * source.column_stride + row);
            // SAFETY: the element is in the tile.
            unsafe { target.start.cast::<T>().add(row * N + column).write(from.read()) };
        }
    }
}

/// A transposition out of `N` packed rows: pixels into planes.
#[inline(always)]
unsafe fn separate<T: Copy, const N: usize>(source: Plane, target: Plane, columns: usize) {
    for column in 0..columns {
        for row in 0..N {
            let to = target.start.cast::<T>().wrapping_add(row * target.row_stride + column);
            // SAFETY: the element is in the tile.
            unsafe { to.write(source.start.cast::<T>().add(column * N + row).read()) };
        }
    }
}

/// A transposition of four-byte elements by squares of one vector a side.
#[inline(always)]
unsafe fn transpose_words<S: Simd>(s: S, source: Plane, target: Plane, rows: usize, columns: usize) {
    let (source, target) = (Plane { row_stride: 1, ..source }, Plane { column_stride: 1, ..target });
    for row in (0..rows).step_by(S::LANES) {
        for column in (0..columns).step_by(S::LANES) {
            let (height, width) = (rows - row, columns - column);
            let mut square = [s.zero(); MAX_LANES];
            // SAFETY: no access goes past the tile's height or width.
            unsafe {
                if height.min(width) >= S::LANES {
                    for (lane, vector) in square[..S::LANES].iter_mut().enumerate() {
                        *vector = s.read(source.at(row, column + lane));
                    }
                    s.transpose(&mut square);
                    for (lane, vector) in square[..S::LANES].iter().enumerate() {
                        // There are more streams here than the processor follows by itself.
                        prefetch(target.at::<f32>(row + lane, column + columns));
                        vector.write(target.at(row + lane, column));
                    }
                } else {
                    for (lane, vector) in square[..S::LANES].iter_mut().enumerate() {
                        *vector = s.read_partial(source.at(row, column + lane.min(width - 1)), height);
                    }
                    s.transpose(&mut square);
                    for (lane, vector) in square[..S::LANES].iter().enumerate() {
                        if lane < height {
                            vector.write_partial(target.at(row + lane, column), width);
                        }
                    }
                }
            }
        }
    }
}

/// A transposition by squares of `N` elements, eight bytes, a side: each step swaps the corners of smaller squares.
unsafe fn transpose_narrow<const WIDTH: usize, const N: usize>(
    source: Plane,
    target: Plane,
    rows: usize,
    columns: usize,
) {
    let (whole_rows, whole_columns) = (rows - rows % N, columns - columns % N);
    let from = |plane: Plane, row, column| Plane { start: plane.at::<Bytes<WIDTH>>(row, column).cast(), ..plane };
    // SAFETY: the squares and the two edges cover the tile and no more.
    unsafe {
        for row in (0..whole_rows).step_by(N) {
            for column in (0..whole_columns).step_by(N) {
                let read = |line| u64::from_le_bytes(from(source, row, column + line).start.cast::<[u8; 8]>().read());
                let mut square: [u64; N] = std::array::from_fn(read);
                for step in (0..N.ilog2()).map(|level| 1 << level) {
                    let shift = 8 * WIDTH * step;
                    let low_halves = u64::MAX / ((1 << shift) + 1);
                    for line in 0..N {
                        if line & step == 0 {
                            let swapped = (square[line] >> shift ^ square[line | step]) & low_halves;
                            square[line] ^= swapped << shift;
                            square[line | step] ^= swapped;
                        }
                    }
                }
                for (line, bits) in square.iter().enumerate() {
                    from(target, row + line, column).start.cast::<[u8; 8]>().write(bits.to_le_bytes());
                }
            }
        }
        copy_each::<WIDTH>(
            from(source, 0, whole_columns),
            from(target, 0, whole_columns),
            rows,
            columns - whole_columns,
        );
        copy_each::<WIDTH>(from(source, whole_rows, 0), from(target, whole_rows, 0), rows - whole_rows, whole_columns);
    }
}
