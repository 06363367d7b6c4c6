/* Runs a script that calls, sorts, formats and raises errors, which Lua does with longjmp. */
#include "workload.h"

#include <lauxlib.h>
#include <lualib.h>

static lua_State *state;

static void set_up(int size)
{
    state = luaL_newstate();
    luaL_openlibs(state);
    lua_pushinteger(state, size);
    lua_setglobal(state, "size");
    if (luaL_dostring(state, "function job(round)"
                             "  local list, failures = {}, 0 "
                             "  for i = 1, size do"
                             "    list[i] = string.format('%04d', (i * 7919 + round) % 1000)"
                             "    if i % 25 == 0 and not pcall(error, i) then"
                             "      failures = failures + 1 end "
                             "  end"
                             "  table.sort(list, function(a, b) return a > b end)"
                             "  return #table.concat(list):gsub('0+', '') + failures "
                             "end"))
        abort();
}

long root(int round)
{
    long result;

    lua_getglobal(state, "job");
    lua_pushinteger(state, round);
    lua_call(state, 1, 1);
    result = lua_tointeger(state, -1);
    lua_pop(state, 1);
    return result;
}
