"""The lowering of `runtime/lookups.py`, by register permutes where the processor has them."""

from typing import Any

from llvmlite import ir
from numba import types

from hornbeam.compiler.lowering import lowers
from hornbeam.compiler.spans import element_pointer, int64
from hornbeam.compiler.vectors import VectorType, call_llvm, int32, shuffle_lanes, vector_pointer
from hornbeam.runtime import lookups
from hornbeam.runtime.processor import CPU_LEVEL, REGISTER_BYTES

_REGISTER_WORDS = REGISTER_BYTES // 4
_IS_NEON, _HAS_BYTE_SHUFFLE = CPU_LEVEL == "neon", CPU_LEVEL != "generic"

# The table sizes, as powers of two, that permutes serve. A larger table is read lane by lane.
_PERMUTED_BITS = {"avx512": (4, 5, 6, 7, 8), "avx2": (3, 4, 5, 6), "neon": (3, 4, 5)}.get(CPU_LEVEL, ())
_BYTE_SHUFFLES = {
    64: "llvm.x86.avx512.pshuf.b.512",
    32: "llvm.x86.avx2.pshuf.b",
    16: "llvm.aarch64.neon.tbl1.v16i8" if _IS_NEON else "llvm.x86.ssse3.pshuf.b.128",
}
_sixteen_bytes = ir.VectorType(ir.IntType(8), 16)


def _by_register(builder: Any, vector: Any, lanes: int, function: Any) -> Any:
    """Apply `function` to each run of `lanes` lanes."""
    parts = [
        function(shuffle_lanes(builder, vector, vector, range(start, start + lanes)))
        for start in range(0, vector.type.count, lanes)
    ]
    while len(parts) > 1:
        order = range(2 * parts[0].type.count)
        parts = [shuffle_lanes(builder, parts[at], parts[at + 1], order) for at in range(0, len(parts), 2)]
    return parts[0]


def _byte_indices(builder: Any, index: Any) -> Any:
    """For four indices of words, the indices of their sixteen bytes."""
    spread = builder.add(builder.mul(index, index.type(0x04040404)), index.type(0x03020100))
    return builder.bitcast(spread, _sixteen_bytes)


def _permute_on_neon(builder: Any, registers: list[Any], index: Any) -> Any:
    """TBL reads up to four registers. TBX reads four more, and keeps lanes whose index is out of range."""
    table = [builder.bitcast(each, _sixteen_bytes) for each in registers]
    places = _byte_indices(builder, index)
    name = f"llvm.aarch64.neon.tbl{len(table[:4])}.v16i8"
    found = call_llvm(builder, name, _sixteen_bytes, [*table[:4], places])
    if table[4:]:
        operands = [found, *table[4:], builder.sub(places, _sixteen_bytes(64))]
        found = call_llvm(builder, "llvm.aarch64.neon.tbx4.v16i8", _sixteen_bytes, operands)
    return builder.bitcast(found, index.type)


def _permute(builder: Any, registers: list[Any], index: Any) -> Any:
    """Pick words from the registers, taken end to end."""
    if _IS_NEON:
        return _permute_on_neon(builder, registers, index)
    if len(registers) == 1:
        name = "llvm.x86.avx512.permvar.si.512" if REGISTER_BYTES == 64 else "llvm.x86.avx2.permd"
        return call_llvm(builder, name, index.type, [registers[0], index])
    if len(registers) == 2 and REGISTER_BYTES == 64:
        operands = [registers[0], index, registers[1]]
        return call_llvm(builder, "llvm.x86.avx512.vpermi2var.d.512", index.type, operands)
    half = len(registers) // 2
    bit = builder.and_(index, index.type(half * _REGISTER_WORDS))
    return builder.select(
        builder.icmp_unsigned("==", bit, index.type(0)),
        _permute(builder, registers[:half], index),
        _permute(builder, registers[half:], index),
    )


@lowers(lookups.look_up)
def _lower_look_up(typing: Any, table: Any, start: Any, bits: Any, indices: Any) -> Any:
    register = VectorType(types.int32, _REGISTER_WORDS)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        span, first, size_bits, index = args

        def by_permutes(entries: int) -> Any:
            registers = [
                builder.load(
                    vector_pointer(context, builder, span, builder.add(first, int64(at)), register), align=1
                )
                for at in range(0, entries, _REGISTER_WORDS)
            ]
            return _by_register(
                builder, index, _REGISTER_WORDS, lambda part: _permute(builder, registers, part)
            )

        def by_loads() -> Any:
            found = index
            for lane in map(int32, range(indices.lanes)):
                at = builder.add(first, builder.zext(builder.extract_element(index, lane), int64))
                found = builder.insert_element(
                    found, builder.load(element_pointer(context, builder, span, at)), lane
                )
            return found

        done, results = builder.append_basic_block(), []
        for limit in _PERMUTED_BITS:
            if limit == 8:
                break
            with builder.if_then(builder.icmp_signed("<=", size_bits, int64(limit))):
                results.append((by_permutes(1 << limit), builder.block))
                builder.branch(done)
        results.append((by_permutes(256) if 8 in _PERMUTED_BITS else by_loads(), builder.block))
        builder.branch(done)
        builder.position_at_end(done)
        merged = builder.phi(index.type)
        for value, block in results:
            merged.add_incoming(value, block)
        return merged

    return indices(table, types.int64, types.int64, indices), generate


def shuffle_bytes(builder: Any, sixteen: Any, indices: Any) -> Any:
    """Pick from sixteen bytes by a vector of byte indices."""
    lanes = min(REGISTER_BYTES, indices.type.count)
    if _HAS_BYTE_SHUFFLE:
        source = shuffle_lanes(builder, sixteen, sixteen, [lane % 16 for lane in range(lanes)])
        return _by_register(
            builder,
            indices,
            lanes,
            lambda part: call_llvm(builder, _BYTE_SHUFFLES[lanes], part.type, [source, part]),
        )
    picked = indices
    for position in range(16):
        byte = shuffle_lanes(builder, sixteen, sixteen, [position] * indices.type.count)
        picked = builder.select(builder.icmp_unsigned("==", indices, indices.type(position)), byte, picked)
    return picked


@lowers(lookups.pick_bytes)
def _lower_pick_bytes(typing: Any, table: Any, start: Any, indices: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = vector_pointer(context, builder, args[0], args[1], VectorType(types.int32, 4))
        sixteen = builder.bitcast(builder.load(pointer, align=1), _sixteen_bytes)
        return shuffle_bytes(builder, sixteen, args[2])

    return indices(table, types.int64, indices), generate


@lowers(lookups.gather, prefer_literal=True)
def _lower_gather(typing: Any, table: Any, indices: Any, start: Any, lanes: Any) -> Any:
    result = VectorType(table.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        found = ir.Constant(context.get_value_type(result), ir.Undefined)
        for lane in range(result.lanes):
            index = builder.load(
                element_pointer(context, builder, args[1], builder.add(args[2], int64(lane)))
            )
            pointer = element_pointer(context, builder, args[0], builder.zext(index, int64))
            found = builder.insert_element(found, builder.load(pointer), int32(lane))
        return found

    return result(table, indices, types.int64, lanes), generate


@lowers(lookups.eight_from)
def _lower_eight_from(typing: Any, span: Any, start: Any) -> Any:
    result = types.UniTuple(types.int64, 8)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = (
            element_pointer(context, builder, args[0], builder.add(args[1], int64(i))) for i in range(8)
        )
        found = [context.cast(builder, builder.load(each), span.dtype, types.int64) for each in places]
        return context.make_tuple(builder, result, found)

    return result(span, types.int64), generate


def _chosen_lanes_table(module: Any) -> Any:
    """For each mask of eight lanes, the numbers of the chosen ones as bytes."""
    name = "hornbeam_chosen_lanes"
    if name not in module.globals:
        orders = [bytes(lane for lane in range(8) if mask >> lane & 1).ljust(8, b"\0") for mask in range(256)]
        content = ir.Constant(ir.ArrayType(ir.IntType(8), 2048), bytearray(b"".join(orders)))
        table = ir.GlobalVariable(module, content.type, name)
        table.initializer, table.global_constant, table.linkage = content, True, "linkonce_odr"
    return module.globals[name]


@lowers(lookups.store_chosen)
def _lower_store_chosen(typing: Any, span: Any, index: Any, vector: Any, mask: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, position, values, chosen = args
        if REGISTER_BYTES == 64 or not _HAS_BYTE_SHUFFLE:
            operands = [values, chosen, ir.Constant(values.type, ir.Undefined)]
            packed = call_llvm(builder, "llvm.experimental.vector.compress.{}", values.type, operands)
            builder.store(packed, vector_pointer(context, builder, target, position, vector), align=1)
            return
        table = builder.bitcast(
            _chosen_lanes_table(builder.module), ir.VectorType(ir.IntType(8), 8).as_pointer()
        )
        all_bits = builder.zext(builder.bitcast(chosen, ir.IntType(vector.lanes)), int64)
        lanes = _REGISTER_WORDS
        for start in range(0, vector.lanes, lanes):
            bits = builder.and_(builder.lshr(all_bits, int64(start)), int64((1 << lanes) - 1))
            part = shuffle_lanes(builder, values, values, range(start, start + lanes))
            numbers = builder.load(builder.gep(table, [bits]), align=1)
            order = shuffle_lanes(builder, numbers, numbers, range(lanes))
            order = builder.zext(order, ir.VectorType(int32, lanes))
            if lanes == 8:
                packed = _permute(builder, [part], order)
            else:
                source = builder.bitcast(part, _sixteen_bytes)
                packed = builder.bitcast(
                    shuffle_bytes(builder, source, _byte_indices(builder, order)), part.type
                )
            pointer = vector_pointer(context, builder, target, position, VectorType(vector.dtype, lanes))
            builder.store(packed, pointer, align=1)
            position = builder.add(position, builder.ctpop(bits))

    return types.void(span, types.int64, vector, mask), generate


# These stay within halves of a register, where AVX2 shuffles fastest.
_BY_WORDS = ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15))
_BY_PAIRS = ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15))


@lowers(lookups.gather_columns)
def _lower_gather_columns(typing: Any, table: Any, indices: Any, start: Any) -> Any:
    result, half = types.UniTuple(VectorType(table.dtype, 8), 8), VectorType(table.dtype, 4)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        places = (
            element_pointer(context, builder, args[1], builder.add(args[2], int64(i))) for i in range(8)
        )
        firsts, columns = [builder.zext(builder.load(each), int64) for each in places], []
        for offset in (0, 4):
            halves = [
                builder.load(
                    vector_pointer(context, builder, args[0], builder.add(first, int64(offset)), half),
                    align=1,
                )
                for first in firsts
            ]
            a, b, c, d = (shuffle_lanes(builder, halves[at], halves[at + 4], range(8)) for at in range(4))
            for order in _BY_WORDS:
                upper, lower = shuffle_lanes(builder, a, b, order), shuffle_lanes(builder, c, d, order)
                columns += [shuffle_lanes(builder, upper, lower, each) for each in _BY_PAIRS]
        return context.make_tuple(builder, result, columns)

    return result(table, indices, types.int64), generate
