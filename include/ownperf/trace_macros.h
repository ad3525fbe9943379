/* What the macros of trace.h expand to. Nothing here is for callers. */
#ifndef OWNPERF_TRACE_MACROS_H
#define OWNPERF_TRACE_MACROS_H

#include <ownperf/trace_inline.h>

/* clang-format off */
// NOLINTBEGIN(bugprone-macro-parentheses)
#define OWNPERF_JOIN_(a, b) a##b
#define OWNPERF_PASTE_(a, b) OWNPERF_JOIN_(a, b)
#define OWNPERF_UNIQUE_ OWNPERF_PASTE_(ownperf_span_, __COUNTER__)
#define OWNPERF_FIRST_(first, ...) first

/* step(n, x) for each argument but the first, with n counting down to 1. */
#define OWNPERF_EACH_(step, ...) \
    OWNPERF_PASTE_(OWNPERF_EACH, OWNPERF_PICK_(__VA_ARGS__, X_, X_, X_, X_, 16_, 15_, 14_, 13_, \
        12_, 11_, 10_, 9_, 8_, 7_, 6_, 5_, 4_, 3_, 2_, 1_, 0_, ))(step, __VA_ARGS__)
#define OWNPERF_PICK_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, it, ...) it
#define OWNPERF_EACHX_(...) + a_tracepoint_has_at_most_16_fields;
#define OWNPERF_EACH0_(step, first)
#define OWNPERF_EACH1_(step, first, x) step(1, x)
#define OWNPERF_EACH2_(step, first, x, ...) step(2, x) OWNPERF_EACH1_(step, , __VA_ARGS__)
#define OWNPERF_EACH3_(step, first, x, ...) step(3, x) OWNPERF_EACH2_(step, , __VA_ARGS__)
#define OWNPERF_EACH4_(step, first, x, ...) step(4, x) OWNPERF_EACH3_(step, , __VA_ARGS__)
#define OWNPERF_EACH5_(step, first, x, ...) step(5, x) OWNPERF_EACH4_(step, , __VA_ARGS__)
#define OWNPERF_EACH6_(step, first, x, ...) step(6, x) OWNPERF_EACH5_(step, , __VA_ARGS__)
#define OWNPERF_EACH7_(step, first, x, ...) step(7, x) OWNPERF_EACH6_(step, , __VA_ARGS__)
#define OWNPERF_EACH8_(step, first, x, ...) step(8, x) OWNPERF_EACH7_(step, , __VA_ARGS__)
#define OWNPERF_EACH9_(step, first, x, ...) step(9, x) OWNPERF_EACH8_(step, , __VA_ARGS__)
#define OWNPERF_EACH10_(step, first, x, ...) step(10, x) OWNPERF_EACH9_(step, , __VA_ARGS__)
#define OWNPERF_EACH11_(step, first, x, ...) step(11, x) OWNPERF_EACH10_(step, , __VA_ARGS__)
#define OWNPERF_EACH12_(step, first, x, ...) step(12, x) OWNPERF_EACH11_(step, , __VA_ARGS__)
#define OWNPERF_EACH13_(step, first, x, ...) step(13, x) OWNPERF_EACH12_(step, , __VA_ARGS__)
#define OWNPERF_EACH14_(step, first, x, ...) step(14, x) OWNPERF_EACH13_(step, , __VA_ARGS__)
#define OWNPERF_EACH15_(step, first, x, ...) step(15, x) OWNPERF_EACH14_(step, , __VA_ARGS__)
#define OWNPERF_EACH16_(step, first, x, ...) step(16, x) OWNPERF_EACH15_(step, , __VA_ARGS__)

#if defined(OWNPERF_NO_TRACE)

#define OWNPERF_USE_(n, x) (void)(x);
#define OWNPERF_POINT_(text, ...) \
    do { if (0) { (void)(OWNPERF_FIRST_(__VA_ARGS__, )); OWNPERF_EACH_(OWNPERF_USE_, __VA_ARGS__) } \
    } while (0)
#define OWNPERF_COUNTED_POINT_(text, name, ...) OWNPERF_POINT_(, __VA_ARGS__)
#define OWNPERF_SPAN_(span, text, ...) OWNPERF_POINT_(, __VA_ARGS__)
#define OWNPERF_COUNTED_SPAN_(span, text, name, ...) OWNPERF_POINT_(, __VA_ARGS__)
#define OWNPERF_FUNCTION_SPAN_(span) OWNPERF_POINT_(, 0)
#define OWNPERF_VALUE_(name, value) OWNPERF_POINT_(, name, value)
#define OWNPERF_SPAN_BEGIN_(text, name, ...) OWNPERF_POINT_(, __VA_ARGS__)
#define OWNPERF_HAND_OVER_(name, id, labels) OWNPERF_POINT_(, name, id, labels)
#define OWNPERF_TAKE_OVER_(name, id, labels) OWNPERF_POINT_(, name, id, labels)
#define OWNPERF_SPAN_END_(name, id) OWNPERF_POINT_(, name, id)

#else

#define OWNPERF_INTEGER_(size, is_signed) \
    ((is_signed ? OWNPERF_INLINE_S8 : OWNPERF_INLINE_U8) + (size > 1) + (size > 2) + (size > 4))

#ifndef __cplusplus

/* Every site puts its description in one section, and has the loader hand that section over
 * before any constructor of the program's and take it back after the last destructor. */
extern const struct ownperf_inline_about *const __start_ownperf_sites[]
    __attribute__((weak, visibility("hidden")));
extern const struct ownperf_inline_about *const __stop_ownperf_sites[]
    __attribute__((weak, visibility("hidden")));

static __inline void ownperf_inline_load_all(void)
{
    ownperf_inline_load(__start_ownperf_sites, __stop_ownperf_sites);
}

static __inline void ownperf_inline_unload_all(void)
{
    ownperf_inline_unload(__start_ownperf_sites, __stop_ownperf_sites);
}

#if __has_attribute(retain)
#define OWNPERF_KEPT_ used, retain
#else
#define OWNPERF_KEPT_ used
#endif

#define OWNPERF_KEEP_FUNCTION_ (void)0
#define OWNPERF_FUNCTION_ __func__
#define OWNPERF_SITE_ ownperf_site_
#define OWNPERF_DECLARE_SITE_ static struct ownperf_inline_site ownperf_site_
#define OWNPERF_DESCRIBE_(name, text, types, flags) \
    _Static_assert(sizeof(name) <= OWNPERF_TRACE_NAME_MAX + 1, "the name is too long"); \
    static const struct ownperf_inline_about ownperf_about_ = \
        {&ownperf_site_, name, __FILE__, text, types, __LINE__, flags}; \
    static const struct ownperf_inline_about *ownperf_entry_ \
        __attribute__((section("ownperf_sites"), OWNPERF_KEPT_)) = &ownperf_about_; \
    static void (*ownperf_load_)(void) \
        __attribute__((section(".init_array.00098"), used)) = ownperf_inline_load_all; \
    static void (*ownperf_unload_)(void) \
        __attribute__((section(".fini_array.00098"), used)) = ownperf_inline_unload_all

/* What is left after the list is a pointer, a bit-field, or refused by the compiler. */
#define OWNPERF_SORT_(x, as) _Generic(x, \
    _Bool: as(U8, unsigned), unsigned char: as(U8, unsigned), unsigned short: as(U16, unsigned), \
    unsigned: as(U32, unsigned), unsigned long: as(U64, unsigned), \
    unsigned long long: as(U64, unsigned), signed char: as(S8, signed), short: as(S16, signed), \
    int: as(S32, signed), long: as(S64, signed), long long: as(S64, signed), \
    float: as(FLOAT, float), double: as(DOUBLE, double), long double: as(DOUBLE, double), \
    char *: as(STRING, string), const char *: as(STRING, string), \
    struct ownperf_bytes: as(BLOB, bytes), \
    char: __builtin_choose_expr((char)-1 < 1, as(S8, signed), as(U8, unsigned)), \
    default: __builtin_choose_expr(__builtin_classify_type(x) == 5, as(POINTER, pointer), \
                                   as(S64, signed)))
#define OWNPERF_AS_TYPE_(type, maker) OWNPERF_INLINE_##type
#define OWNPERF_AS_MAKER_(type, maker) ownperf_inline_##maker
#define OWNPERF_TAKE_(n, x) \
    __extension__ __auto_type ownperf_given##n = ((void)0, (x)); \
    _Static_assert(__builtin_classify_type(ownperf_given##n) != 9 && \
                   (__builtin_classify_type(ownperf_given##n) != 1 || \
                    sizeof(__typeof__(ownperf_given##n)) <= 8), "too wide for a tracepoint"); \
    enum { ownperf_type##n = OWNPERF_SORT_(ownperf_given##n, OWNPERF_AS_TYPE_) }; \
    struct ownperf_inline_value ownperf_value##n = \
        OWNPERF_SORT_(ownperf_given##n, OWNPERF_AS_MAKER_)(ownperf_given##n);

#else

#include <type_traits>

/* GCC cannot put the statics of inline functions and templates in a section, so each site has a
 * constructor of its own. Hidden, or a library that has one could not be unloaded. */
template <class Tag> struct __attribute__((visibility("hidden"))) ownperf_inline_home {
    static ownperf_inline_site site;
};
template <class Tag> ownperf_inline_site ownperf_inline_home<Tag>::site;

struct __attribute__((visibility("hidden"))) ownperf_inline_loader {
    ownperf_inline_about about;
    const ownperf_inline_about *entry;
    ownperf_inline_loader(const ownperf_inline_about &given) noexcept : about(given), entry(&about)
    {
        ownperf_inline_load(&entry, &entry + 1);
    }
    ~ownperf_inline_loader()
    {
        ownperf_inline_unload(&entry, &entry + 1);
    }
};

template <class Tag> struct __attribute__((visibility("hidden"))) ownperf_inline_loaded {
    static ownperf_inline_loader loader;
};
template <class Tag> ownperf_inline_loader ownperf_inline_loaded<Tag>::loader
    __attribute__((init_priority(101))) = {Tag::about()};

/* Inside about(), __func__ would be its own. The plus reads the constant without referring to it. */
#define OWNPERF_KEEP_FUNCTION_ constexpr const char *ownperf_function_ = __func__
#define OWNPERF_FUNCTION_ +ownperf_function_
#define OWNPERF_SITE_ ownperf_inline_home<ownperf_tag_>::site
#define OWNPERF_DECLARE_SITE_ struct ownperf_tag_ {}
#define OWNPERF_DESCRIBE_(name, text, types, flags) \
    static_assert(sizeof(name) <= OWNPERF_TRACE_NAME_MAX + 1, "the name is too long"); \
    struct ownperf_about_ { \
        static ownperf_inline_about about() \
        { return {&OWNPERF_SITE_, name, __FILE__, text, types, __LINE__, flags}; } \
    }; \
    (void)&ownperf_inline_loaded<ownperf_about_>::loader

template <class T, class = void> struct ownperf_inline_field; /* no field can have this type */

#define OWNPERF_FIELD_(match, code, ...) \
    struct ownperf_inline_field<T, typename std::enable_if<match>::type> { \
        enum { type = code }; \
        __attribute__((always_inline)) static ownperf_inline_value make(const T &x) \
        { return __VA_ARGS__; } \
    }
#define OWNPERF_IS_(other) (std::is_same<T, other>::value)
#define OWNPERF_IS_TEXT_ (OWNPERF_IS_(char *) || OWNPERF_IS_(const char *))

template <class T> OWNPERF_FIELD_(std::is_integral<T>::value && sizeof(T) <= 8,
    OWNPERF_INTEGER_(sizeof(T), std::is_signed<T>::value),
    ownperf_inline_unsigned(static_cast<uint64_t>(x)));
template <class T> OWNPERF_FIELD_(std::is_enum<T>::value,
    ownperf_inline_field<typename std::underlying_type<T>::type>::type,
    ownperf_inline_unsigned(static_cast<uint64_t>(x)));
template <class T> OWNPERF_FIELD_(OWNPERF_IS_(float), OWNPERF_INLINE_FLOAT,
    ownperf_inline_float(x));
template <class T> OWNPERF_FIELD_(OWNPERF_IS_(double) || OWNPERF_IS_(long double),
    OWNPERF_INLINE_DOUBLE, ownperf_inline_double(static_cast<double>(x)));
template <class T> OWNPERF_FIELD_(OWNPERF_IS_TEXT_, OWNPERF_INLINE_STRING,
    ownperf_inline_string(x));
template <class T> OWNPERF_FIELD_(
    (std::is_pointer<T>::value || OWNPERF_IS_(decltype(nullptr))) && !OWNPERF_IS_TEXT_,
    OWNPERF_INLINE_POINTER, ownperf_inline_unsigned(reinterpret_cast<uintptr_t>(x)));
template <class T> OWNPERF_FIELD_(OWNPERF_IS_(ownperf_bytes), OWNPERF_INLINE_BLOB,
    ownperf_inline_bytes(x));
/* std::string and std::string_view */
template <class T> OWNPERF_FIELD_((std::is_same<typename T::traits_type::char_type, char>::value),
    OWNPERF_INLINE_STRING, ownperf_inline_text(x.size() ? x.data() : "", x.size()));

/* Bytes are copied, since what they are in may be a temporary: name().c_str(). */
template <class Field> struct ownperf_inline_held {
    enum { type = Field::type, copies = +Field::type >= +OWNPERF_INLINE_STRING };
    ownperf_inline_value value;
    char bytes[copies ? +OWNPERF_TRACE_BYTES_MAX : 1];
    __attribute__((always_inline)) ownperf_inline_held(ownperf_inline_value given) : value(given)
    {
        if (copies != 0)
            __builtin_memcpy(bytes, value.data, value.kept);
    }
    __attribute__((always_inline)) ownperf_inline_value get() const
    {
        return {value.bits, copies != 0 ? bytes : nullptr, value.kept};
    }
};

template <class T, class Field = ownperf_inline_field<typename std::decay<const T>::type>>
inline __attribute__((always_inline)) ownperf_inline_held<Field> ownperf_inline_hold(const T &x)
{
    return {Field::make(x)};
}

#define OWNPERF_TAKE_(n, x) \
    const auto ownperf_held##n = ownperf_inline_hold((x)); \
    enum { ownperf_type##n = decltype(ownperf_held##n)::type }; \
    ownperf_inline_value ownperf_value##n = ownperf_held##n.get();

#endif

#define OWNPERF_TYPES_(n, x) | (uint64_t)ownperf_type##n << 4 * (n - 1)
#define OWNPERF_SIZE_(n, x) + ownperf_inline_size(ownperf_type##n, ownperf_value##n)
#define OWNPERF_PUT_(n, x) ownperf_inline_put(&ownperf_event_, ownperf_type##n, ownperf_value##n);

/* If the site is on: take the fields, do `before`, and write them with `more` bytes and this
 * `tag`. `last` ends a written event, and `after` follows even a dropped one. */
#define OWNPERF_EMIT_(name, text, flags, before, more, tag, last, after, ...) \
    do { \
        OWNPERF_DECLARE_SITE_; \
        if (OWNPERF_UNLIKELY(__atomic_load_n(&OWNPERF_SITE_.on, __ATOMIC_RELAXED))) { \
            OWNPERF_EACH_(OWNPERF_TAKE_, __VA_ARGS__) \
            OWNPERF_DESCRIBE_(name, text, 0 OWNPERF_EACH_(OWNPERF_TYPES_, __VA_ARGS__), flags); \
            struct ownperf_inline_event ownperf_event_; \
            before; \
            if (ownperf_inline_begin(&ownperf_event_, &OWNPERF_SITE_, \
                    OWNPERF_INLINE_HEADER + more OWNPERF_EACH_(OWNPERF_SIZE_, __VA_ARGS__), tag)) { \
                OWNPERF_EACH_(OWNPERF_PUT_, __VA_ARGS__) \
                last; \
                ownperf_inline_commit(&ownperf_event_); \
            } \
            after; \
        } \
    } while (0)

#define OWNPERF_POINT_(text, ...) \
    OWNPERF_EMIT_("" OWNPERF_FIRST_(__VA_ARGS__, ), text, 0, , 0U, 0, , , __VA_ARGS__)

#define OWNPERF_COUNTED_POINT_(text, name, ...) \
    OWNPERF_EMIT_("" name, text, OWNPERF_INLINE_COUNTED, \
        struct ownperf_counters *ownperf_counters_ = OWNPERF_FIRST_(__VA_ARGS__, ); \
        struct ownperf_inline_list ownperf_list_ = \
            ownperf_inline_list_of(ownperf_counters_, &OWNPERF_SITE_), \
        1 + 8 * ownperf_list_.count, ownperf_list_.tag, \
        ownperf_inline_put_totals(&ownperf_event_, ownperf_counters_, ownperf_list_.count), , \
        __VA_ARGS__)

#define OWNPERF_OPEN_(span) \
    span.site = &OWNPERF_SITE_; \
    span.time = ownperf_event_.ring ? ownperf_event_.time : ownperf_inline_now()

#define OWNPERF_SPAN_(span, text, ...) \
    struct ownperf_inline_span span __attribute__((cleanup(ownperf_inline_span_end))) = {NULL, 0}; \
    OWNPERF_EMIT_("" OWNPERF_FIRST_(__VA_ARGS__, ), text, OWNPERF_INLINE_SPAN, , 0U, 0, , \
        OWNPERF_OPEN_(span), __VA_ARGS__)

#define OWNPERF_COUNTED_SPAN_(counted, text, name, ...) \
    struct ownperf_inline_counted_span counted \
        __attribute__((cleanup(ownperf_inline_counted_span_end))); \
    counted.span.site = NULL; \
    OWNPERF_EMIT_("" name, text, OWNPERF_INLINE_SPAN | OWNPERF_INLINE_COUNTED, \
        counted.counters = OWNPERF_FIRST_(__VA_ARGS__, ), 0U, 0, , OWNPERF_OPEN_(counted.span); \
        ownperf_inline_count(counted.counters, &counted.counts), __VA_ARGS__)

#define OWNPERF_FUNCTION_SPAN_(span) \
    struct ownperf_inline_span span __attribute__((cleanup(ownperf_inline_span_end))) = {NULL, 0}; \
    do { \
        OWNPERF_KEEP_FUNCTION_; \
        OWNPERF_EMIT_(OWNPERF_FUNCTION_, "name", OWNPERF_INLINE_SPAN, , 0U, 0, , \
            OWNPERF_OPEN_(span), 0); \
    } while (0)

#define OWNPERF_VALUE_(name, value) \
    OWNPERF_EMIT_("" name, "name, value", OWNPERF_INLINE_VALUE, , 0U, 0, , , 0, (double)(value))

/* An event of a span that has an ID. The first of the further arguments is the ID. `last` ends a
 * written event. */
#define OWNPERF_STEP_(name, text, step, last, ...) \
    OWNPERF_EMIT_("" name, text, OWNPERF_INLINE_SPAN | step, \
        uint64_t ownperf_step_id_ = (uint64_t)(OWNPERF_FIRST_(__VA_ARGS__, )), 8U, 0, \
        __builtin_memcpy(ownperf_event_.at, &ownperf_step_id_, 8); last, , __VA_ARGS__)

#define OWNPERF_SPAN_BEGIN_(text, name, ...) \
    OWNPERF_STEP_(name, text, OWNPERF_INLINE_SPAN_BEGIN, , __VA_ARGS__)

#define OWNPERF_PASS_(name, id, step, move_labels, labels) \
    do { \
        uint64_t ownperf_id_ = (uint64_t)(id), ownperf_time_ = 0; \
        OWNPERF_STEP_(name, "id", step, ownperf_time_ = ownperf_event_.time, ownperf_id_); \
        move_labels(ownperf_inline_span_key(name, sizeof(name), ownperf_id_), labels, \
            ownperf_time_); \
    } while (0)

#define OWNPERF_HAND_OVER_(name, id, labels) \
    OWNPERF_PASS_(name, id, OWNPERF_INLINE_HAND_OVER, ownperf_inline_give_labels, labels)
#define OWNPERF_TAKE_OVER_(name, id, labels) \
    OWNPERF_PASS_(name, id, OWNPERF_INLINE_TAKE_OVER, ownperf_inline_take_labels, labels)
#define OWNPERF_SPAN_END_(name, id) \
    OWNPERF_PASS_(name, id, OWNPERF_INLINE_SPAN_END, ownperf_inline_give_labels, NULL)

#endif
// NOLINTEND(bugprone-macro-parentheses)
/* clang-format on */

#endif
