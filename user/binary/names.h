/* Symbol names as people write them. */
#pragma once

/* Demangled and printable. */
char *name_for_display(const char *symbol);
/* As above, without parameters, return type or clone suffix: `ns::Shape::area`, `parse`. */
char *name_without_signature(const char *symbol);
