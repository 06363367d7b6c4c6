"""Ways of using locks, with what an audit should find. tests/programs/lock_patterns.c has the notation."""

from .programs import program

PATTERNS = {
    "the same order": (["ABba ABab"], []),
    "two locks inverted": (["ABba BAab"], ["inversion"]),
    "a cycle of three": (["ABba BCcb CAac"], ["inversion"]),
    "a cycle of twelve": (["philosophers"], ["inversion"]),
    "twelve in order": (["philosophers", "in-order"], []),
    "inverted past a third lock": (["ACBbca BAab"], ["inversion"]),
    "two of three steps by one thread": (["ABaCbc CAac"], []),
    "two separate cycles": (["ABba BAab CDdc DCcd"], ["inversion", "inversion"]),
    "under a gate lock": (["GABbag GBAabg"], []),
    "a gate on one side only": (["GABbag BAab"], ["inversion"]),
    "a gate that is only read": (["<0ABba^0 <0BAab^0"], ["inversion"]),
    "a gate that one writes": (["<0ABba^0 >0BAab^0"], []),
    "inverted by trylock": (["ABba B?Aab"], []),
    "trylock first": (["?ABba BAab"], ["inversion"]),
    "inverted by timedlock": (["ABba B~Aab"], []),
    "within one thread": (["ABbaBAab"], []),
    "readers only": (["<0<1^1^0 <1<0^0^1"], []),
    "writers inverted": ([">0>1^1^0 >1>0^0^1"], ["inversion"]),
    "a reader and a mutex": (["<0Aa^0 A>0^0a"], ["inversion"]),
    "destroyed and made anew": (["ABba !A!B+A+B BAab"], []),
    "inverted on the heap": (["heap"], ["inversion"]),
    "freed and allocated again": (["reused"], []),
    "on the stack, lifetime unknown": (["stack", "ABba BAab"], ["possible_inversion"]),
    "on the stack, initialised": (["stack", "+A+BABba BAab"], ["inversion"]),
    "between processes": (["processes", "ABba", "BAab"], ["inversion"]),
    "a condition wait takes its mutex back": (["AB=Aba ABba"], ["inversion"]),
    "a condition wait alone": (["A=Aa Aa"], []),
    "cancelled in a condition wait": (["cancelled"], []),
    "recursive": (["recursive", "AABAabaa ABba"], []),
    "relocking is refused": (["checking", "AAa Aa"], []),
    "unlocked by another thread": (["A||,|a|"], ["foreign_unlock"]),
    "another thread's unlock is refused": (["checking", "A||a,|a|"], ["foreign_unlock"]),
    "unlocked twice": (["Aaa"], ["foreign_unlock"]),
    "destroyed while held": (["A!Aa"], ["destroyed_held"]),
    "a thread ends holding": (["A"], ["exited_holding"]),
    "a robust mutex's owner dies": (["robust", "A Aa"], ["owner_died"]),
    "a fork with a lock held": (["forks"], []),
    "sleeping while another waits": (["A|..a,|Aa"], ["blocked_holding"]),
    "sleeping while nobody waits": (["A.a"], []),
}
CPP_PATTERNS = {
    "std::mutex inverted": (["inverted"], ["inversion"]),
    "std::scoped_lock": (["scoped"], []),
    "std::mutex at a reused address": (["reused"], []),
    "std::shared_mutex, readers only": (["readers"], []),
}


def command_and_kinds(name, build="gcc -O2"):
    if name in CPP_PATTERNS:
        executable, (arguments, kinds) = program("std_locks.cpp", build), CPP_PATTERNS[name]
    else:
        executable, (arguments, kinds) = program("lock_patterns.c", build), PATTERNS[name]
    return [executable, *arguments], kinds


def findings_of(report):
    return [finding for key in ("deadlocks", "inversions", "misuses", "possible_inversions", "warnings")
            for finding in report["locks"][key]]
