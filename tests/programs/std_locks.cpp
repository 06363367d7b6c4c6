/* `std_locks inverted|scoped|reused|readers` */
#include <cstring>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <thread>

struct Account {
    std::mutex mutex;
    long balance = 0;
};

std::shared_mutex catalogue, prices;

static void transfer(Account &from, Account &to)
{
    std::lock_guard<std::mutex> first(from.mutex), second(to.mutex);

    from.balance--, to.balance++;
}

static void transfer_safely(Account &from, Account &to)
{
    std::scoped_lock both(from.mutex, to.mutex);

    from.balance--, to.balance++;
}

static void look_up(std::shared_mutex &first, std::shared_mutex &second)
{
    std::shared_lock<std::shared_mutex> one(first), other(second);
}

int main(int, char **argv)
{
    auto accounts = std::make_unique<Account[]>(2);
    auto move_money = strcmp(argv[1], "scoped") ? transfer : transfer_safely;

    if (!strcmp(argv[1], "readers")) {
        std::thread([] { look_up(catalogue, prices); }).join();
        std::thread([] { look_up(prices, catalogue); }).join();
        return 0;
    }
    std::thread([&] { move_money(accounts[0], accounts[1]); }).join();
    if (!strcmp(argv[1], "reused")) {
        accounts.reset();
        accounts = std::make_unique<Account[]>(2);
    }
    std::thread([&] { move_money(accounts[1], accounts[0]); }).join();
}
