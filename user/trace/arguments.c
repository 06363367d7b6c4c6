#include "user/trace/arguments.h"

#include "user/base/containers.h"
#include "user/base/memory.h"
#include "user/base/text.h"
#include "user/binary/expressions.h"
#include "user/plan/recipes.h"
#include "user/plan/root_values.h"
#include "user/trace/value_text.h"

#include <bpf/bpf.h>
#include <string.h>

struct named_expression {
    const char *name;
    struct expression expression;
};

struct root_values {
    struct {
        u32 key; /* a function */
        struct named_expression *value;
    } *by_root;
    size_t planned_roots;
    bool was_found[MAX_VALUES]; /* for each of the options' expressions, in any root */
    struct error first_errors[MAX_VALUES];
};

static void add_expression(struct session *session, struct named_expression **list,
                           const char *text, struct expression expression)
{
    const char *name =
        profile_format(session->profile, "%.*s", (int)expression_name_length(text), text);

    each (earlier, *list) {
        if (earlier->name == name)
            name = profile_string(session->profile, text);
    }
    arrput(*list, ((struct named_expression){name, expression}));
}

static void compile_asked(struct session *session, const struct function *root,
                          const struct signature *signature, struct named_expression **list)
{
    struct root_values *values = session->root_values;

    each (text, session->options->arguments) {
        ptrdiff_t index = text - session->options->arguments;
        struct expression expression;
        struct error error;

        if (expression_compile(root->module->binary, signature, *text, &expression, &error)) {
            values->was_found[index] = true;
            add_expression(session, list, *text, expression);
        } else if (!*values->first_errors[index].message) {
            fail(&values->first_errors[index], "--args=%s for %s: %s", *text,
                 profile_string(session->profile, root->name), error.message);
        }
    }
}

static void compile_all(struct session *session, const struct function *root,
                        const struct signature *signature, struct named_expression **list)
{
    struct binary *binary = root->module->binary;
    struct profile *profile = session->profile;
    struct expression expression;
    struct error error;

    if (!signature->is_known)
        profile_notef(profile,
                      "%s has no debug information, so say what its "
                      "arguments are, as in --args=arg0:str,arg1,ret",
                      root->name);
    else if (arrlen(signature->parameters) >= MAX_VALUES)
        profile_notef(profile, "only the first %d arguments of %s are read", MAX_VALUES - 1,
                      root->name);
    for (ptrdiff_t i = 0; i < MIN(arrlen(signature->parameters), MAX_VALUES - 1); i++) {
        AUTO_FREE char *position = xasprintf("arg%td", i);
        const char *name = signature->parameters[i].name;

        if (expression_compile(binary, signature, position, &expression, &error))
            add_expression(session, list, name && strcmp(name, "ret") != 0 ? name : position,
                           expression);
    }
    if (signature->result.has_type &&
        expression_compile(binary, &(struct signature){true, nullptr, signature->result}, "ret",
                           &expression, &error))
        add_expression(session, list, "ret", expression);
}

static u64 read_at_entry(const struct expression *expression)
{
    const struct value_recipe *recipe = &expression->recipe;

    if (expression->why_not || recipe->is_result)
        return 0;
    return (recipe->base == R_SP ? 0 : REGISTER_BIT(recipe->base)) |
           (recipe->step_count || recipe->is_string ? WANT_MEMORY : 0);
}

static void plan_root(struct session *session, struct function *root)
{
    struct named_expression *list = nullptr;
    struct value_recipes recipes = {};
    struct signature signature;
    u64 wanted = 0, changed;
    struct error error;

    each (candidate, root->candidates)
        plan_root(session, *candidate);
    if (root->is_dispatcher || !root->module ||
        hmgeti(session->root_values->by_root, root->id) >= 0)
        return;
    signature = binary_signature(root->module->binary, root->address);
    (session->options->arguments ? compile_asked : compile_all)(session, root, &signature, &list);
    arrfree(signature.parameters);
    each (named, list)
        wanted |= read_at_entry(&named->expression);
    changed = plan_keep_arguments(root, wanted);
    each (named, list) {
        struct expression *expression = &named->expression;

        if (read_at_entry(expression) & changed)
            expression->why_not = "changed before the first place for a probe";
        if (expression->why_not) {
            expression->recipe.base = R_UNKNOWN;
        } else if (expression->recipe.is_result) {
            plan_show_result(root);
            session->kernel.slow_calls->reads_results = true;
        }
        recipes.recipes[recipes.count++] = expression->recipe;
    }
    hmput(session->root_values->by_root, root->id, list);
    if (bpf_map_update_elem(session->kernel.value_recipes, &root->id, &recipes, BPF_ANY)) {
        fail_errno(&error, "cannot give BPF the arguments to read");
        session_fail(session, &error);
    }
}

static bool all_roots_were_found(const struct session *session)
{
    for (ptrdiff_t i = 0; i < arrlen(session->options->roots); i++) {
        if (!session->root_was_found[i])
            return false;
    }
    return true;
}

void arguments_plan(struct session *session)
{
    char *const *asked = session->options->arguments;
    struct root_values *values;
    struct error error;

    if (!session->options->wants_arguments)
        return;
    if (arrlen(asked) > MAX_VALUES) {
        fail(&error, "--args takes at most %d values", MAX_VALUES);
        session_fail(session, &error);
        return;
    }
    values = session->root_values = session->root_values ?: NEW(struct root_values);
    while (values->planned_roots < arrlenu(session->roots))
        plan_root(session, session->roots[values->planned_roots++]);
    for (ptrdiff_t i = 0; i < arrlen(asked) && all_roots_were_found(session); i++) {
        if (!values->was_found[i] && *values->first_errors[i].message)
            session_fail(session, &values->first_errors[i]);
    }
}

struct named_value *arguments_describe(struct session *session, const struct values_part *part,
                                       enum values_wanted wanted)
{
    struct named_expression *list = hmget(session->root_values->by_root, part->function);
    struct named_value *values = nullptr;

    each (named, list) {
        if (!(wanted & (named->expression.recipe.is_result ? VALUES_AT_RETURN : VALUES_AT_ENTRY)))
            continue;
        arrput(values, describe_value(&named->expression, &part->values[named - list]));
        arrlast(values).name = named->name;
    }
    return values;
}

void arguments_destroy(struct session *session)
{
    struct root_values *values = session->root_values;

    if (!values)
        return;
    for (ptrdiff_t i = 0; i < hmlen(values->by_root); i++)
        arrfree(values->by_root[i].value);
    hmfree(values->by_root);
    free(values);
}
